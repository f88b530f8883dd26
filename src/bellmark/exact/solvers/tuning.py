"""Every threshold of the default method, with its reason. Names in brackets are benchmark families.

Work is counted in passes, each of which reads the whole model once. No threshold affects a bound.
"""

# Components in topological order

# A component with more than this share of the states leaves too little to gain (maze, queues).
LARGEST_COMPONENT = 0.03
# Under a discount this low, a few dozen sweeps on all cores finish any model.
MAX_SWEEP_DISCOUNT = 0.8
# The search reads a shared row once for each pair, where a backup reads it once (savings).
MOST_SHARING = 4
# Sweeps of one component that cost as much as handing it to the linear solvers (consensus).
COMPONENT_SWEEPS = 120
# The same for one that is most of the model, for which the other methods have all cores (zeroconf).
MAIN_COMPONENT_SWEEPS = 48
# It is not swept at all if more than this fraction of its outcomes oppose the sweep's order
# (grids).
MAX_BACK_EDGES = 0.3
# Its progress is judged this often; news needs a few sweeps to cross it (zeroconf).
COMPONENT_TRIAL = 8
# Exact elimination of a component: its limits on fill and on work, per entry, and on policies.
COMPONENT_FILL, COMPONENT_WORK, COMPONENT_POLICIES = 16, 50, 40
COMPONENT_RELAXATIONS = 5  # sweeps over all actions after each of its solves
# A larger one, or most of a model, gains more from the linear solvers' orderings and threads.
MAX_ELIMINATED_STATES = 100_000
# States handed over at once, so that small components share the cost of setting up (consensus).
FEWEST_HANDED_OVER = 30_000
# A smaller component is swept from 0, which keeps its exact zeros, and news crosses it soon anyway.
FEWEST_FROM_BELOW = 1000
# Once fewer than this fraction of a large component's values change, only those are swept
# (zeroconf).
ACTIVE_FRACTION = 0.6
# Residuals, as a share of each value: for episodes of hundreds of steps (wlan), and for any.
COMPONENT_ACCURACIES = 1e-11, 1e-14
# The least that each step adds to the errors, as a fraction of that. With less, rounding would
# break the ties among actions, and finding the errors would take many policies (consensus).
PADDING_FRACTION = 0.01

# Policy sweeps

# A linear solve costs about this many sweeps (garnet, smallworld).
SWEEPS_PER_SOLVE = 60
# In a smaller model with a high discount, calls cost more than their work, and solves need fewer.
MIN_SWEPT_SIZE = 20_000
# Rounds that leave this much of the residual are moving news a step at a time (network).
CREEPING = 0.7
# While this share of the choices still moves, a better policy may well mix faster (clusters).
UNSETTLED = 0.02
# Sweeps show no progress until news has crossed the model. Under a discount this low, that is soon
# or else does not matter (pendulum).
SHORT_SIGHTED = 0.99
# Sweeps before a policy's are judged; stalled rounds before handing over; rounds before creeping.
PATIENT = 12, 12, 9
IMPATIENT = 6, 5, 3
MOST_ROUNDS = 60
MOST_LEAPS = 8
# Sweeps between two judgements of their progress, which the threads run without a pause.
SWEEPS_PER_CHECK = 5

# Local search among many actions

# The pairs on each side of the best so far that it reads. Under a policy that is not optimal, the
# values of neighbouring actions are too uneven for fewer (savings).
SEARCH_RADIUS = 12
# With fewer actions in a state, or a smaller model, a full backup costs little more.
MIN_SEARCH_ACTIONS = 100
MIN_SEARCH_SIZE = 200_000
# It is used if, in a sample of states, it finds this fraction of a full backup's improvement.
MIN_SEARCH_GAIN = 0.9

# Linear solves

# The forcing term: how far to evaluate a policy that is still changing, relative to the residual.
FORCING = 0.05
# The same for linear solves with no discount, where a residual adds up over a whole episode (lake).
UNDISCOUNTED_FORCING = 3e-4
FINE_DISCOUNT = 0.9999  # from which that applies
# From this discount on, as with none, a value that is too high can make circling look good.
NEARLY_UNDISCOUNTED = 1 - 5e-6
# With no discount the goal rests on a guess of how long episodes are, and a linear solve can go
# this far past it for much less than a second try would cost (consensus).
LAST_SOLVE = 1e4
# The forcing term shrinks by this whenever a rough evaluation has led the policy astray (rooms).
MORE_CARE = 0.03
# The work of in-place sweeps over all actions, relative to that of the solves between them (maze).
RELAXING_SHARE = 0.1
# Values count as lower bounds if no residual is below minus this fraction of the highest.
MAX_OVERESTIMATE = 1e-3
# With no discount, a first policy whose episodes are longer, or whose evaluation takes more passes,
# is replaced by rounds of so many sweeps (grids whose holes lead back to the start).
MAX_EPISODE_LENGTH = 1e11
FIRST_POLICY_PASSES = 70
RECOVERY_SWEEPS = 20
# A policy that has removed all but this fraction of the first residual is kept on renumbering.
WARM_RESIDUAL = 0.01
# Passes that renumbering costs, and that may go by without progress before it is done (hill).
RENUMBERING_COST = 25
# Rounds in which neither the residual falls nor the values rise, before a method is stuck.
IDLE_ROUNDS = 6

# The sure method

# Passes after which Gauss-Seidel value iteration gets a share of the work. Few families need more.
HEAD_START = 600
# That share. The default then takes at most three times the work of either.
RIVAL_SHARE = 0.5

# Refinement state by state

# What one correction takes off the residuals, well clear of rounding.
CORRECTION = 1e-11
# Enough corrections to go from the largest double to the smallest.
MOST_CORRECTIONS = 64

# The ascent over a plateau (large slippery lakes)

# Passes for the usual witness, which is tighter where it can be found at all.
PLATEAU_PASSES = 60
# The share of the tolerance by which the ascent starts above the policy's value.
HEAD_ROOM = 0.4
# Each lift, as a share of the value, for each time that this exceeds the policy's own error.
ASCENT_STEP = 2e-15
# Its sweeps, times the side of a square grid of as many states. Rare transitions would need
# millions.
ASCENT_SWEEPS = 20

# For a model that is not stored.
CHAIN_FORCING = 1e-2  # a policy is evaluated at least until this share of the residual is left
TRIAL_SWEEPS = 20  # over which a chain's rate of mixing is measured
SWEEPS_PER_CHAIN_SOLVE = 400
MOST_CHAIN_SWEEPS = 1000  # between two full backups
ROOM_TO_SOLVE = 5.0  # copies of its rows that the methods for stored models may need
DAMPING = 0.25  # the share of the old relative values that a sweep keeps
CHAIN_LEAK = 1e-7
SETTLED_STALLS = 3  # rounds that leave the bound as it was, once the policy stays the same
MOST_STALLS = 2000  # and while it still changes


SOFTMAX_PASSES = 10  # of value iteration, before the rows are stored for Newton's method
