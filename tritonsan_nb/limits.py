"""Every limit, in one place. docs/limits.md says what happens past each."""

MIB = 1 << 20

OPERATIONS = 200_000
"""IR operations in a kernel, with calls inlined and static loops unrolled."""
STATIC_TRIPS = 20_000
"""Iterations of all the `tl.static_range` loops that Triton's front end has to unroll for one kernel."""
LOOP_DEPTH = 32
NESTING = 128
"""Loops, branches and early returns inside one another."""
CALL_DEPTH = 32

WHILE_STEPS = 100_000
"""Iterations of one entry of a `while` loop whose trips have no closed form."""
WHILE_LANES = 2**34
"""Lanes that those iterations compute, which ends an endless loop over large tiles as soon as one over small."""
IDLE_SPINS = 10_000
"""Turns that waiting programs take while memory stays as it is."""
WAITING_PROGRAMS = 2048
"""Programs that wait on locks or flags at one time."""
EXECUTOR_LANES = 2**38
"""Lanes that the operations of one launch compute, summed."""
CHECKED_LANES = 2**36
"""The same, for a launch that is checked on its data and not computed."""
META_TIMEOUTS = 2
"""How many times `--timeout` the executor may spend on checking a launch with meta tensors."""
EXECUTOR_STEPS = 50_000_000
"""Operations that the executor carries out for one launch. One step serves a whole batch of programs."""
PRINTED_LINES = 1000
"""Lines of `tl.device_print` for one launch."""

SCRATCH_BYTES = 192 * MIB
"""Copies of tensors that a launch which is only checked writes and reads back."""
OVERLAPPING_VIEW = 1 << 25
"""Elements that a view may span whose axes overlap irregularly, as only `as_strided` and `unfold` can make them."""
SHADOW_BYTES = 192 * MIB
"""What the race check remembers about the elements that a launch touches."""
SHADOW_EVENTS = 400_000
"""Executions of accesses, each by a batch of programs, that the race check can name as witnesses."""
ENUMERATED_TILES = 1 << 22
"""Programs times iterations that the race proof lists."""
SNAPSHOT_BYTES = 160 * MIB
"""Copies of inputs that one report keeps for the explorer."""
SNAPSHOT_SHARE = 0.5
"""Of what is left of that, the most that one tensor may take."""
CHECK_ONLY_SNAPSHOT_BYTES = 8 * MIB
"""The most for one launch under `--check-only`, where copying more would cost many times what the check does."""
REPLAY_SECONDS = 10.0
"""Time to count a profile."""
POINT_SECONDS = 3.0
"""Time to replay up to one iteration of one program."""

CACHED_KERNELS = 256
CACHED_PROOFS = 2048
CACHED_CONSTRAINTS = 4096
