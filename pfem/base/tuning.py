"""The tuned constants that steer the error bar and refinement.

Read each as `tuning.NAME` when it is needed, and not as a default argument or into another constant, so that
`benchmarks/perturb.py` can change it. Caps on memory and guards against rounding stay beside the code that they serve.
"""

# The local terms, which keep a bar open where the signed error crosses zero.
SMOOTH_REMAINDER_SHARE = 0.3  # of the mesh error at the nodes, which the reference may still have
LEAST_SHARES_AROUND_CORNERS = (0.5, 0.25, 0.1)  # of the local term that readings leave, in each ring of cells
LEAST_SHARES_WITH_RESIDUALS = 0.4  # of those, where the reference's residuals give its own error there too
MESH_LOCAL_VARIANCE_SHARE = 0.25  # of the mean square of the mesh error nearby; it widens the bar by a tenth
SPREAD_ERROR_SHARE = 0.02  # of the typical mesh error, which a reference that is off at a front spreads everywhere
CORNER_WALL_POWER = 0.5  # the power of r as which the error falls to a fixed wall at a crack, the usual worst corner
INNER_CELL_SHARE = 0.02  # of the mean's cell: a smaller one of the reference lies at a corner
SHAPE_LOCAL_VARIANCE_SHARE = 0.25  # of the mean square of the shape error nearby
GRADIENT_LOCAL_VARIANCE_SHARE = 0.25  # of the mean square of a gradient's error over its cell
TIME_LOCAL_STD_SHARE = 0.3  # of the root mean square over the nodes of the time or solver error

# Widening and narrowing the bar.
DATA_ERROR_LEFT = {1: 0.1, 2: 0.1, 3: 0.3}  # by dimension: the share of quadrature and cut error that a reference keeps
POLE_LOAD_ERROR = 2  # the load that quadrature may miss where a source is infinite, over what it finds
SUBCELL_VARIANCE_SHARE = 1 / 12  # of (rise of u over a cell)² times the variance of log k, as for a Brownian bridge
MEANS_GAP_DOUBT = 0.5  # of what the harmonic mean of such detail changes from the arithmetic one
SUBCELL_EXTREME_SHARE = 0.6  # of the furthest that such detail could carry an extreme, which the bar then just reaches
NONLINEAR_ERROR_FACTOR = 3  # the error that a nonlinear iteration leaves, over the step that it would take next
CANCELLING_LEAST_RATIO = 0.02  # mesh and shape errors may cancel if the smaller variance is this share of the larger
CANCELLING_LEAST_KEPT = 0.15  # the share of their variance that stays, since each is known only to about a third

# Singular corners, where the solution goes as r^λ.
SINGULAR_EXPONENT = 0.9  # above this λ, one degree more finds the error without grading
LOGARITHMIC_EXPONENT = 1.1  # up to this λ, a step in a wall's data adds a logarithm that grading must resolve
FLAT_EXPONENT_MARGIN = 1e-3  # a λ this near to 1 is that of a flat wall, where the solution is smooth
FLAT_INTERFACE_ANGLE = 0.2  # radians; an interface that turns by less has λ over 0.9 at any contrast
INTERFACE_LOG_STEP = 0.1  # a step in log k between cells, above which their vertices are searched for corners
CORNER_LOG_STEP = 0.05  # a step in log k round a corner, under which it counts as one material
STRONG_FILM_BIOT = 0.3  # a cell's Biot number, above which an exchange bends the solution as a fixed value would
ALIKE_FILM_SHARE = 0.5  # of such an exchange, above which another at the same corner counts as strong too

# Quantities that have no finite value.
UNBOUNDED_EXPONENT = 0.98  # the gradient is infinite under this λ, which is 4 degrees from a flat wall
DIVERGENCE_MARGIN = 0.01  # the doubt in an estimated power of r, when it is judged to diverge
STRAIGHT_DIVERGENCE_MARGIN = 1e-3  # the same for an integral between flat walls, whose angles are exact
REGULAR_GRADIENT_SPREAD = 1e-6  # a corner is regular if the gradient varies round it by less than this share
DIVERGENCE_MOST_CORNERS = 200  # the strongest singularities that are tried for each quantity
WALL_CONFLICT_SHARE = 1e-4  # two walls conflict if the slopes that they ask for differ by this share of the steepest
VALUE_CONFLICT_SHARE = 0.2  # the further share of a slope that is known only from an interpolated value
DIVERGENCE_ROUNDS = 6  # an even number; a quantity diverges if its changes do not shrink over so many references

# The mesh of the reference.
REFERENCE_FEWEST_CELLS = 64  # with fewer, quadrature may miss the data, and there are too few facets to show it
REFERENCE_CUT_CLOSENESS = {1: 1, 2: 12, 3: 2.5}  # by dimension: how many times nearer to a curved jump it is cut
GRADING_RATIO = 1 / 3  # the factor by which each level of grading shrinks the cells
GRADING_ENERGY_LEFT = 0.02  # the share of a singularity's error energy that the reference may keep
CORNER_MOST_LEVELS = {2: 12, 3: 4}  # by dimension; the softened core stands for the rest
JUMP_LEVELS = 6  # where a fixed value jumps and there is no λ; they leave a thousandth of the cell
POINT_SOURCE_LEVELS = 10  # they reach about as near to a source as a point can be told from it
SLIVER_ASPECT = 4  # the most length of a cell, over its distance from a singular point plus the least height there
SLIVER_MOST_BISECTIONS = 10  # they mend cells that are thousands of times longer than they are high
JUNCTION_LEVELS = 2  # where singular edges meet; two find all of the error at the corner of a room
CORE_MOST_STIFFNESS = 0.98  # a core that would keep more of its stiffness is not softened, which saves a matrix
LAYER_MOST_GROWTH = 4  # one degree more finds a cell's error if the length scale grows no more than this across it
STEEP_LAYER_CONTRAST = 10  # the fall of a conductivity of u across a cell, above which its wall has a layer
LAYER_MOST_LEVELS = 14  # of grading towards a boundary layer

# How tightly the reference and the adjoints are solved. A slack multiplies a tolerance.
REFERENCE_RTOL = 0.1  # the size of the last steps, over that of the whole correction
SMALL_REFERENCE_SLACK = 0.1  # for one that a factor could solve, so that its bars are those of a factor
CARRIED_REFERENCE_RTOL = 0.005  # of the residual, for the same solves under advection
COUPLED_REFERENCE_RTOL = 0.03  # with several fields, where a nonlinear iteration checks each solve
STRETCHED_CELL_RATIO = 5  # cells that are stretched more than this get multigrid, since Jacobi is too slow
DIAGONAL_MOST_DRIFT = 0.4  # the change in the log of the diagonal up to which a nonlinear solve keeps its solver
NONLINEAR_REFERENCE_RTOL = 0.05  # the last nonlinear step, over the whole difference from the mean
NONLINEAR_REFERENCE_STEPS = 60  # after these, the iteration starts again from the mean, with three times as many
ADJOINT_SLACK = 3  # for the reference's adjoints, which only weight the residual
MOST_POINT_ADJOINTS = 8  # up to so many points, each has an adjoint of its own
MANY_POINTS_SLACK = 0.2  # for the reference, when there are more points than that
DERIVATIVE_SLACK = 0.003  # for the reference, since a derivative's error is of first order in what the solve leaves
ADJOINT_RTOL = 1e-5  # on the mean's mesh; the reference's adjoint corrects what it leaves
TIGHT_ADJOINT_RTOL = 1e-9  # for the adjoints that matrices and derivatives are made of
INNER_ADJOINT_RTOL = 0.02  # for each solve within the iteration for a nonlinear problem's adjoint
CYCLE_ENERGY_FACTOR = 10  # how far one cycle of multigrid may understate the energy of an error
SUPERPOSITION_MISFIT = 1e-4  # the share of a load that a sum of solved loads may leave out
SUPERPOSITION_MOST_WEIGHT = 6  # the size of the terms over that of their sum, which magnifies their errors

# Runs over uncertain inputs.
RUN_RESIDUAL_SHARE = 1e-5  # of the residual that the nominal solution leaves at a draw, at which that run stops

# When a steady reference is fine enough.
SATURATION_LIMIT = 0.35  # the most that the reference's own error may be, over its distance from the mean
QUANTITY_SATURATION = 0.25  # a quantity is settled if the reference's weighted residual is this share of its error
SMALL_QUANTITY_SATURATION = 0.12  # the same for a small reference, where another round is cheap
SMALL_REFERENCE_NODES = 30_000  # the size under which a reference is small
SETTLED_CHANGE_SHARE = 0.1  # a quantity has stopped if two rounds each move it by less than this share of its std
UNSETTLED_STEP_WEIGHT = 0.5  # of the last such move, as a std for a quantity that has not stopped when the rounds end
REFERENCE_MARKED_SHARE = 0.7  # the share of the reference's own error whose cells a pass refines
RESIDUAL_POINT_SCALE = 0.8  # the residual in a cell is read at its nodes, scaled by this about its centre
REFERENCE_SLOW_GROWTH = 1.8  # a round that grows the reference by less is followed by two passes at once
REFERENCE_MOST_ROUNDS = 14  # with two passes each, they shrink a cell to near the rounding of its coordinates
REFERENCE_NODE_BUDGET = 600_000  # the nodes that may be solved for over all rounds
REFERENCE_SOLVE_BUDGET = 3.5  # or so many times the nodes of the first reference, if that is more
OPEN_SPACE_SLACK = 0.15  # on the reference's solves in open 3D space, whose stretched cells stall them for a while
OPEN_SPACE_SOLVE_COST = 8  # about how many ordinary solves such a one is worth
FRONT_SOLVE_COST = {1: 1, 2: 2, 3: 12}  # by dimension: a further factor where rules are split at a front
NONLINEAR_SOLVE_COST = 4  # about how many linear solves a nonlinear one is worth

# The error of the shape.
SHAPE_STEP = 1e-5  # the move of the walls in cell widths; the change is then linear, and far above rounding
SHAPE_LONG_STEP = 5e-3  # the same for a difference of differences, or coordinates far from the origin
SHAPE_RESPONSE_RTOL = 0.003  # of the response to that move; a flow through a good conductor magnifies what is left
TRANSIENT_SHAPE_STEP = 0.01  # the move in cell widths for a run in time, far above what its solves leave
TRANSIENT_SHAPE_MOST_SHARE = 0.03  # the most that this may be of the whole move onto the smooth shape
SMOOTH_WALL_TOLERANCE = 1e-5  # the share of its width by which a cell may miss a wall, unseen by a gradient

# Tolerances.
SOLVER_MOST_SHARE = 0.3  # of a bar; beyond it, solving further is cheaper than refining
SHAPE_MOST_SHARE = 0.95  # of a tolerance; beyond it, the rest would need a needlessly fine mesh
TIME_MOST_SHARE = 0.3  # of a tolerance, which leaves the mesh 95% of it
ROUNDING_GROWTH = 10  # the least factor by which rounding error grows over a long refinement
LONG_REFINEMENT = 1000  # the factor by which such a refinement shrinks the mesh error
ZERO_VALUE_SHARE = 0.3  # a value that the reference puts within this share of its bar from zero counts as zero
FIELD_LEAST_RANGE = 1e-6  # the share of its size that stands for the range of a constant field
MATRIX_LEAST_ENTRY = 0.01  # a percentage of an entry is taken of at least this share of its two diagonal entries
INDICATOR_LEAST_SHARE = 0.02  # indicators that add up to less than this share of a bar do not explain it

# Marking cells.
MARKED_MOST_SHARE = 0.4  # of the error, in one pass; many small passes follow a singularity best
MARKED_LEAST_SHARE = 0.1  # of the error, in a pass that is near to its aim
MARKING_MOST_PASSES = 20  # between two solves, since predictions drift
MARKING_MOST_GOALS = 6  # the goals that are marked for one by one; the rest are pooled

# The next level of a refinement.
LEVEL_AIM = 0.7  # the share of the allowed mesh error that a level tries for
LEVEL_MOST_REDUCTION = 0.05  # the least share of its error that a level tries for, since predictions fail beyond it
HIGH_DEGREE_MOST_REDUCTION = 0.005  # the same from degree 3 on, where the error lies at corners of known rates
LEVEL_MOST_GROWTH = 3  # the factor in the number of cells at which a level stops marking
LEVEL_MOST_GROWTH_IN_3D = 5  # the same in 3D, where levels are dear, unless the degree or the grading is new
LEVEL_WITHIN_REACH = 0.45  # a level may grow twice as far if its aim is over this share of its predicted error
LEVEL_LEAST_GROWTH = 1.2  # a level that a limit holds to less growth is not worth its solve
FORECAST_MOST_SHARE = 0.5  # a level that was to keep more of its error says little about the predictions
FORECAST_POWER_RANGE = (0.8, 1.25)  # the bounds on the power by which predicted reductions are corrected
HOPELESS_UNKNOWNS = 15_000  # a tolerance that no mesh can meet is followed this far, so that the answer is good
MOST_LEVELS = 100  # a last resort, since the limit on unknowns usually ends the refinement first
LAYER_TRIAL_SHARE = 0.7  # of the error; thinner layers are tried if the cells that hold it lie in layers
LAYER_TRIAL_MOST_NODES = 200_000  # the size of that trial, which may be thrown away
LAYER_LEAST_LOG_GROWTH = 0.1  # a layer is resolved if the log of its length scale grows less across a cell

# Raising the degree.
DEGREE_THRESHOLDS = (300, 1e5)  # the factors by which the error must still fall for degrees 3 and 4 to pay
STEPPED_DEGREE_THRESHOLDS = (3, 10)  # the same for smooth nonlinear steps in 2D, which repeat at each level
STEPPED_FREE_NODES = 1200  # up to this size, such steps cost little more than the interpreter's own time
CELLS_PER_HALVING = 40  # the cells that refinement adds round a corner in 2D, each time that it halves them
DEGREE_HEADROOM = 3  # the limit on unknowns must be this many times what a degree is foreseen to need
DEGREE_ERROR_LEFT = 0.05  # about what one degree more leaves of the error in a cell with no singularity

# Grading the mean's mesh towards edges in 3D.
EDGE_GRADING_AIM = 0.2  # a level that may keep more of its error gets there sooner by halving cells
EDGE_EXPONENT_PER_DEGREE = 0.3  # edges are graded under this λ / degree, where halving cells loses its full rate
EDGE_LEAST_SHARE = 0.5  # of a goal's error, which must lie at singular edges for any to be graded
EDGE_MARKED_SHARE = 0.9  # of a goal's error; the edges of the cells that hold it are graded
EDGE_LEVEL_FACTOR = 0.73  # times degree / λ, the levels that leave the core as much error as the layers round it
EDGE_MOST_LEVELS = 4  # the cap on those levels
EDGE_ERROR_LEFT = 0.25  # about what grading leaves of the error in a cell

# The local standard deviations of answers in time, each a share of the error nearby.
PREVIOUS_OUTPUT_WEIGHT = 0.3  # of the error at the output before
PREVIOUS_OUTPUT_LEAST_AGE = 0.7  # that output counts from this share of the time since a jump
SIGN_CHANGE_WEIGHT = 0.4  # of the largest earlier error in a flow that has the other sign
SIGN_CHANGE_LEAST_AGE = 0.45  # such errors count from this share of the time since a jump
CELL_ERROR_WEIGHT = 0.5  # of the root mean square of the error over a point's cell
MOST_CANCELLED = 2  # times the error of an integral: the most that its cells' errors add, where they cancel
CELL_PROBE_SPREAD = 0.6  # that error is read at this share of the way from the centre to each vertex
INTEGRAL_ERROR_WEIGHT = 0.05  # of the integral over time of the error's size
PEAK_ERROR_WEIGHT = 0.3  # of the error at the time of a peak
MOVED_EXTREME_WEIGHT = 0.8  # of what an extreme in space gains by lying elsewhere in the reference than in the mean
DERIVATIVE_ERROR_WEIGHT = 0.7  # of the relative error in a quantity, for its derivative, whose own parts may cancel
HARMONIC_ERROR_WEIGHT = 0.4  # of the error in the complex amplitude

# The accuracy of the way through time.
BASIS_MOST_LOADS = 24  # with more shapes of load, steps are quicker than a basis for each
SMALL_BASIS_NODES = 20_000  # the size up to which a model is small, and a tight basis is nearly free
SMALL_BASIS_RTOL = 1e-6  # the accuracy of a small model's basis, as a share of a step response
ENSEMBLE_BASIS_RTOL = 1e-4  # the same over uncertain inputs, which take hundreds of runs
LARGE_BASIS_RTOL = {1: 1e-3, 2: 1e-4, 3: 1e-5, 4: 1e-5}  # the same for a large model, by degree
FIRST_BASIS_RTOL = 1e-2  # the same at any degree under a tolerance, until that asks for more
BASIS_TIGHTENING = 0.03  # the factor on that accuracy each time that a tolerance asks for more
STEP_MOST_HALVINGS = 5  # how often a tolerance may halve the steps
STAGE_TOLERANCE_SHARE = 0.003  # of a loose tolerance on u, for what the iteration of a stage may leave
STAGE_MOST_SLACK = 100  # the most by which that may exceed what is left without a tolerance
RELATIVE_TOLERANCE_SHARE = (
    0.1  # of the range of u: the size that is assumed for a value whose tolerance is a percentage
)
SOLVER_DRAWS = 8  # the runs drawn from the solver's beliefs, which give their spread to a quarter
RAMP_SHARE = 0.5  # of the rise of u between nodes: the reach to each side over which a jump in a conductivity is spread
FRONT_TIME_ERROR_WEIGHT = 1.5  # a further std over the time error, of which halved steps find about half at fronts

# Peaks that come soon after a jump.
PEAK_LEAST_HEIGHT = 0.1  # of a quantity's range; a lower peak may be only the swing beside a wall that jumps
PEAK_LEAST_AGE = 1e-7  # of the whole run; a peak that comes sooner is the value just after the jump
PEAK_RETRY_AGE = 0.2  # a new run resolves this share of the time from the jump to the peak
PEAK_MOST_RETRIES = 3  # how many such runs are made
PEAK_LAYER_AGE = 1e-3  # of the time to the first answer; wall cells resolve it if a peak at a point is wanted

# The mesh error in time.
WALL_LAYER_RATE = 4  # over the time since a jump; wall cells are then at most 1.5 times the depth reached
REFERENCE_LAYER_RATE = 16  # over the shortest time; the reference's wall cells are then under the depth reached
TRANSIENT_FEWEST_CELLS = {1: 16, 2: 64, 3: 64}  # of the reference, by dimension
ASSEMBLED_REFERENCE_NODES = {1: 40_000, 2: 40_000, 3: 10_000}  # by dimension; a larger reference has no matrices
ASSEMBLED_GRID_NODES = 3000  # the same for a grid of hexes, whose products without a matrix are cheap
REFERENCE_MOST_VECTORS = {2: 72, 3: 24}  # by dimension: the vectors that such a reference adds to the mean's basis
REFERENCE_BASIS_RTOL = 0.3  # it stops once a round adds less than this share of all that it has added
FRONT_RISE_SHARE = 0.25  # of the rise across a cell: the std at a point that a carried front is passing
FRONT_DISAGREEMENT = 0.05  # of that rise: a reference that differs from the mean by less has begun to resolve it
LOST_FIELD_WEIGHT = 2.0  # of the difference, as a further std where that is as large as the carried field itself
STEPPED_CHECK_NODES = 2500  # up to this size, a stepped reference is cheap enough to be solved only as a check
ENSEMBLE_CHECK_DIVISOR = 12  # a check that each of dozens of runs makes must be this much smaller
MOST_CHECKS = 3  # the finer references that may check the first
CHECK_SETTLED_SHARE = 0.3  # a check that moves no answer by more than this share of its std is the last
SETTLED_CHECK_WEIGHT = 0.5  # of the last check's change, as a std for what further checks would add
UNSETTLED_CHECK_WEIGHT = 1.5  # the same after a check that moved an answer by more
ADJOINT_RATE = 2  # over the time that an answer remembers, the rate of the step whose adjoint weights cells
UNWEIGHTED_INDICATOR_SHARE = 0.1  # the share of the indicators that ignores this adjoint, which is a stand-in
NONLINEAR_INDICATOR_POWER = 0.6  # flattens the indicators, since an error at a kink falls more slowly than expected

# Narrow peaks and fronts in the data.
FEATURE_HIDDEN_SHARE = 1e-3  # of a datum's range; a peak that no sample meets is sought if it may be this high
FEATURE_HIDDEN_FACTOR = 3  # and if the bounds also pass the samples by this many times the samples' own range
FEATURE_ROUGH_SHARE = 0.02  # of a datum's range; cells are halved until a quadratic misses less than this
FEATURE_LOG_RANGE = 5  # stands for the range of a conductivity or a resistance, which is judged by its logarithm
FEATURE_SCREENING_BOXES = {1: 4096, 2: 96, 3: 24}  # by dimension: the boxes along each axis in a first look
FEATURE_MOST_PASSES = 45  # of halving cells round features
SAMPLED_FEATURE_PASSES = 12  # the same for data that are only sampled, whose bar holds without any
SAMPLED_FEATURE_CELLS = 3000  # the cells that such data may add, besides a tenth of the mesh

# Cutting the mesh along jumps in the data.
CUT_MOST_BEND = {1: 0.1, 2: 0.1, 3: 0.17}  # by dimension: bend over cell size, which gives a circle 8 to 16 sides
CUT_SNAP_SHARE = 0.1  # a vertex lies on a curved jump if it is within this share of what a straight cut misses
CUT_SMALLEST_CELL = 1e-3  # of a surface's extent, since at a cusp no cell is small enough to find it flat
CUT_MOST_PASSES = 100  # of halving cells before the cut
CUT_MOST_HALVINGS = {2: 6, 3: 2}  # by dimension: how often the facets of a curved cut are halved and cut again

# Data with finer detail than the cells.
SAMPLES_PER_ENTRY = 8  # for each entry of a table or a raster
FEWEST_SAMPLES = 2**17  # of one datum, over all cells
MOST_SAMPLES = 2**20  # of one datum, over all cells
FEWEST_CELL_SAMPLES = {1: 8, 2: 16, 3: 32}  # by dimension, about three for each term of a quadratic
RESAMPLED_SHARE = 0.5  # of the model: if the rough cells and their neighbours are less, they are sampled again
SMOOTH_MISFIT = 0.02  # the most that a quadratic may miss of a smooth datum, over its spread in the cell
ROUGH_LOG_MISFIT = 0.05  # where a quadratic misses more of a logarithm than this, the cell takes one value
SHORT_WAVE_WEIGHT = 0.25  # what the waves just shorter than a quadratic's do to u, over what its own do
LAYERING_POOLED_CHORDS = 24  # the nearest measured directions of the detail, from which a cell's layering is judged
LAYERED_ASPECT = 0.5  # detail that changes along a direction by this share of its most is not layered along it
BARRIER_CONTRASTS = (5, 10)  # between the averages round a vertex, over which their cells cease to count as a laminate
LEAST_LAYERING = 0.1  # a scalar conductivity that is layered by less stays a scalar

# Singular integrands, and points near corners
SLOW_CORE_RATE = 0.6  # an integral that shrinks with a lower power of the innermost cell's size is extrapolated there
CORE_DOUBT = 0.4  # of what that adds, as an independent term
WET_WALL_DOUBT = 0.7  # of the length of a seepage face along which its exit point may lie
KINK_DOUBT = 0.7  # of the most that the reference leaves in an integral up to a front, where the conductivity jumps
FRONT_DERIVATIVE_GAIN = 15  # the share of its error that a reference leaves in a derivative, over that in the quantity
LEVELS_PAST_PROBE = 2  # of grading towards a corner, beyond those that reach a point which is asked for
GRADED_PROBE_SHARE = 0.01  # of its cell before the grading: a point in a smaller reference cell has been graded to
GRADED_PROBE_DOUBT = 0.4  # of the error at such a point, which does not cross zero there, as an independent term
NEAR_PROBE_LEVELS = 3  # a point that takes more levels to reach has a value that a loose solve would not settle
NEAR_PROBE_SLACK = 0.01  # on the reference's solves then

# Peaks in time
PEAK_AGREEMENT = 1e-3  # of the error near it in time: a peak that two runs agree on better does not depend on its time

# Grids of hexes that are refined by planes.
PLANE_EXPONENT = 0.45  # the most λ that is assumed, since from afar the edge of a thin block is that of a crack
PLANE_LEAST_FOUND = 0.1  # of the error at an edge, below which softening would swamp the smooth error there
PLANE_CHECKED_NODES = 30_000  # of a reference, up to which its error at singular edges calls for more planes
PLANE_SMALL_AIM = 0.5  # of the usual aim, from a level whose reference is that small
PLANE_MODE_DECAY = 0.3  # the size of a Legendre mode in a cell, over that of the one before it
PLANE_LEAST_SHARE = 0.02  # of a cell's error, for each axis, so that none is left uncut for ever
PLANE_RATIO = 0.2  # of a slab's thickness, at which it is cut beside a singular edge
PLANE_GRADED_SHARE = 0.4  # of a slab's error: an end that holds more is closed in on
PLANE_LEFT_BESIDE = 0.25  # to the power of the degree, the error that the larger part of such a cut keeps
PLANE_CANDIDATE_GROWTH = 1.5  # in cells, between the meshes that are offered for one level
PLANE_DEGREE_AIMS = (0.5, 0.0005)  # an error that must shrink below these shares calls for degree 3, and for degree 4
PLANE_RADIATING_SHARE = 0.9  # of the error of taking irradiation as constant on each side, whose slabs are halved
PLANE_REFERENCE_REDUCTION = 0.3  # of the reference's own error, in each round
