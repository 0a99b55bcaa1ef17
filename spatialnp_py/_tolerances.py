"""Every numerical tolerance and floating-point range limit, by area."""

# --- The numerical layer ---

# The spacing of doubles at 1.
MACHINE_EPSILON = 2.0**-52

# Range limits.

# The smallest positive double: as a divisor it leaves a zero row at zero.
SMALLEST_SUBNORMAL = 5e-324
# The reciprocal of anything smaller may overflow.
MIN_SAFE_DIVISOR = 1e-300
# A cap that leaves a few more operations finite.
MAX_SAFE_VALUE = 1e300
# Norms in this range can be squared and summed without underflow or overflow.
MIN_SAFE_NORM = 1e-140
MAX_SAFE_NORM = 1e140
# The same range for squared norms.
MIN_SAFE_SQUARED_NORM = 1e-280
MAX_SAFE_SQUARED_NORM = 1e280
# Pivots in this range give a shape matrix with representable entries.
MIN_SHAPE_PIVOT = 1e-150
MAX_SHAPE_PIVOT = 1e150
# Vector code starts 1 / sqrt(t) in single precision, so t must lie in this range.
MIN_VECTORIZED_SQUARED_NORM = 1e-18
MAX_VECTORIZED_SQUARED_NORM = 1e36

# Rank deficiency.

# A smaller fraction of a column's variance, given earlier columns, is rounding error.
COLLINEARITY_RTOL = 1e-13
# Below this fraction, a Cholesky pivot of X'X has lost too many digits: use QR.
GRAM_PIVOT_RTOL = 1e-6
# Below this, a squared Cholesky pivot of X'X may have underflowed: use QR.
GRAM_PIVOT_ATOL = 1e-290
# A floor on the squared pivots of Tyler's step, which keeps their logarithms finite.
MIN_SQUARED_STEP_PIVOT = 1e-200
# Three rows count as collinear if the squared sine of their angle is at most this.
COLLINEAR_ROWS_SQUARED_SINE = 1e-6
# Along axes of smaller variance, rounding error would decide the order of the rows.
MIN_ROW_ORDER_AXIS_VARIANCE = 1e-7

# Ties.

# A whitened point this close to an estimated centre coincides with it.
COINCIDENCE_ATOL = 1e-11
# A row is tested against COINCIDENCE_ATOL only if its coordinates are below this.
COINCIDENCE_SCREEN_ATOL = 1e-9
# A point within this ratio of the nearest point's distance may be a copy of it.
TIE_DISTANCE_RATIO = 1.000001
# A difference this short is zero, in units where typical rows have norm 1.
TIED_DIFFERENCE_ATOL = 1e-10
# Values of a column that are this close are ties perturbed by rounding.
START_TIE_RTOL = 1e-12
# A cumulative weight fraction this close to 1/2 makes the median a midpoint.
WEIGHTED_MEDIAN_ATOL = 1e-13
# A difference of whitened rows loses four digits at this fraction of their squared
# norm, so closer pairs are subtracted before they are whitened.
PAIR_CANCELLATION_RTOL = 1e-8
# The same loss for a squared distance that is computed from inner products.
GRAM_CANCELLATION_RTOL = 1e-4
# In single precision, a closer pair's sign, or its term of a scatter, is mostly error.
SINGLE_PRECISION_SIGN_RTOL = 1e-11
SINGLE_PRECISION_SCATTER_RTOL = 1e-7
# Separates a row from its reflection when rows are ordered by distance.
REFLECTION_DISTANCE_PERTURBATION = 1e-9

# Fixed-point iterations.

# The rounding error in the norm of a well-conditioned step.
DEFAULT_STEP_ROUNDING_ERROR = 1e-14
# A cap on the estimated rounding error, so that ill-conditioned fits still iterate.
MAX_STEP_ROUNDING_ERROR = 1e-5
# Tightens `tol` where the objective may be flat, so that steps understate the error.
FLAT_OBJECTIVE_TOL_FACTOR = 1e-4
# Below this step norm the solution is identified, and acceleration cannot change it.
NEARLY_SOLVED_STEP_NORM = 1e-4
# The same threshold while one data point has most of the location weight.
NEARLY_SOLVED_STEP_NORM_NEAR_POINT = 1e-7
# The centre moves onto a point if the others have under this fraction of its weight.
DOMINATED_WEIGHT_FRACTION = 1e-4
# Gradients this close mean that the centre has returned to the same data point.
CYCLE_GRADIENT_RTOL = 1e-3
# The rounding error in a sum of Weiszfeld weights or of signs.
WEISZFELD_SUM_RTOL = 1e-12
# A squared change in the residual below this fraction of its square is stagnation.
ANDERSON_STAGNATION_RTOL = 1e-4
# The error of a step from single-precision sums, in units of p / sqrt(n).
SINGLE_PRECISION_STEP_ERROR = 1.5e-8
# The batched solver leaves a sample to the driver if a squared pivot of its step, or
# the squared sine between its signs and a line, is smaller.
MIN_BATCHED_CONDITION = 1e-5
# A stored secant is used only if this fraction of its square is a new direction.
ANDERSON_INDEPENDENCE_RTOL = 1e-5

# Eigenvalues of the sign covariance.

# Smaller eigenvalue fractions count as zero, because their squares would underflow.
MIN_SIGN_EIGENVALUE = 1e-100
# The quadrature stops when its remaining tail is below rounding error.
SIGN_EIGENVALUE_TAIL_ATOL = 1e-17
# The accuracy of the inverse map, a few digits above the quadrature's rounding error.
SIGN_EIGENVALUE_INVERSE_RTOL = 1e-12
# Newton's method converges quadratically, so a step this small leaves rounding error.
TOTAL_VARIANCE_NEWTON_RTOL = 1e-7

# --- Input ---

# Accepts a symmetric matrix that was stored in single precision.
SYMMETRY_RTOL = 1e-7
# A spreadsheet's column total may have been rounded when it was exported.
COLUMN_TOTAL_RTOL = 1e-6
# Added before a logarithm, so that a magnitude of zero gives a finite exponent.
LOG_MAGNITUDE_OFFSET = 1e-300

# --- Formulas and plots ---

# A model matrix column is aliased below this relative residual norm, as in R's lm.
ALIASING_RTOL = 1e-7
# Rounding error of one entry of a centered column whose largest magnitude was 1.
ALIASING_ROUNDING_ATOL = 1e-14
# A prediction is not estimable if its row violates an aliasing relation by more.
PREDICTION_ESTIMABILITY_ATOL = 1e-6
# An expression depends on other rows if they change it by this fraction of its range.
ROW_DEPENDENCE_RTOL = 1e-6
# Keeps the endpoint of seq(first, last, by) when the step count rounds down.
SEQUENCE_STEP_COUNT_ATOL = 1e-10
# An explained variance ratio can exceed 1 by rounding error.
VARIANCE_RATIO_ATOL = 1e-12

# --- Estimates and models ---

# Floating-point range

# Magnitudes between these bounds can be squared without underflow or overflow.
MIN_SQUARABLE_MAGNITUDE = 1e-150
MAX_SQUARABLE_MAGNITUDE = 1e150
# Column ranges whose squares can also be summed over the rows, for kind="pdc".
MIN_PDC_COLUMN_RANGE = 1e-140
MAX_PDC_COLUMN_RANGE = 1e140
# Square roots for which both a covariance and its inverse are representable.
MAX_COVARIANCE_ROOT = 1e145
# Total variances that leave a margin for the variances of single components.
MIN_TOTAL_VARIANCE = 1e-290
MAX_TOTAL_VARIANCE = 1e290

# Eigenvalues

# A singular matrix has zero eigenvalues that rounding makes this negative.
NEGATIVE_EIGENVALUE_RTOL = 1e-10
# Residual of an "lspdc" eigenpair at convergence, relative to the largest eigenvalue.
LSPDC_RESIDUAL_RTOL = 1e-10
# Nyström's approximation inverts only eigenvalues above this fraction of the largest.
NYSTROM_EIGENVALUE_RTOL = 1e-14
# Less shrinkage would leave the regularised shape of wide data numerically singular.
MIN_SHRINKAGE = 1e-8
# The tolerance of a pilot fit that only selects the shrinkage from a grid.
SHRINKAGE_PILOT_TOL = 1e-4
# Loadings this close in relative size are tied when a component's sign is chosen.
TIED_LOADING_RTOL = 1e-9
# A coordinate whose mean and median differ by less is treated as symmetric.
ZERO_SKEWNESS_ATOL = 1e-9

# Incomplete and tied data

# Robust z-scores are clipped here, so that their fourth powers stay finite.
MAX_STANDARDIZED_VALUE = 1e50
# A scatter whose Cholesky pivot is this fraction of its column's scale has collapsed.
EM_COLLAPSED_PIVOT_RTOL = 1e-6
# Tyler's weight of an incomplete sample's row is constant below this squared distance.
EM_SIGN_DISTANCE_FLOOR = 1e-3
# The root mean square change in imputed z-scores at which their iteration stops.
IMPUTATION_TOL = 1e-3
# The smallest unexplained fraction of variance, which keeps a ridge positive.
MIN_IMPUTATION_VARIANCE_FRACTION = 1e-6
# Added to the variances of z-scores, so that collinear columns have distances.
MIN_METRIC_VARIANCE = 1e-6
# The smallest tail probability through which marginal distances are equated.
MIN_EQUATED_TAIL_PROBABILITY = 1e-250

# Tests of dimension

# Lower bound on 1 - leverage, whose square root divides a residual norm.
MIN_LEVERAGE_COMPLEMENT = 1e-8
# Lower bound on the variance of a kurtosis, which divides a Wald statistic.
MIN_KURTOSIS_VARIANCE = 1e-20
# Solver tolerance of the jackknife refits that decide only whether ICS warns.
KURTOSIS_WARNING_TOL = 1e-4

# Subspaces and outlier distances

# Relative rounding error of a stored data value: about twice the machine epsilon.
DATA_ROUNDING_RTOL = 4e-16
# A singular value or a residual norm below this relative size is treated as zero.
SUBSPACE_ROUNDING_RTOL = 1e-10
# Eigenvalues of a Gram matrix below this fraction of the largest are rounding error.
GRAM_EIGENVALUE_RTOL = 1e-13
# Distances or singular values this close are tied, so that rounding cannot order them.
OUTLIER_SEARCH_TIE_RTOL = 1e-8
# A score column whose scale is below this fraction of the largest is constant.
CONSTANT_SCORE_RTOL = 1e-8
# Third moments with a smaller squared norm define no direction of skewness.
ZERO_THIRD_MOMENT_ATOL = 1e-12
# Lower bound on a cutoff, so that a zero distance over a zero cutoff is zero.
MIN_OUTLIER_CUTOFF = 1e-300
# Ratios of a distance to its cutoff are clipped here, so that squares stay finite.
MAX_OUTLIER_CUTOFF_RATIO = 1e100
# The largest quantile of a cutoff; its tail probability must not round to zero.
MAX_OUTLIER_QUANTILE = 1 - 1e-15
# Tail probability beyond which a training row is excluded from the reference fit.
OUTLIER_EXCLUSION_PROBABILITY = 0.001
# Whitened rows whose squared norms vary less differ in norm only by rounding.
EQUAL_NORMS_VARIANCE_ATOL = 1e-12
# The EM fit behind the distances of incomplete rows needs only a few digits.
OUTLIER_EM_TOL = 1e-4
# In rows, the smallest prior weight that keeps the scatter of that fit regular.
MIN_OUTLIER_PRIOR_WEIGHT = 1e-3
# Keeps the scatter of a subset of whitened rows positive definite.
MCD_RIDGE = 1e-12

# Discriminant analysis.

# A smaller variance of z-scores, or relative eigenvalue, is rounding error.
CLASS_RANK_RTOL = 1e-11
# The lower bound of 1 - leverage in a leave-one-out distance.
MIN_CLASS_LEVERAGE_COMPLEMENT = 1e-12
# EM stops when no imputed cell moves by more standard deviations.
CLASS_EM_TOL = 1e-2
# Larger z-scores are clipped, so that their squared distances stay finite.
MAX_CLASS_Z_SCORE = 1e100
# The scale of a column that is constant within classes, relative to its range.
SEPARATING_COLUMN_SCALE = 1e-3
# Class probabilities may miss a sum of 1 by this much.
PRIOR_SUM_ATOL = 1e-5

# --- Score tests and p-values ---

# Keeps a denominator or a logarithm's argument positive without changing a normal one.
UNDERFLOW_GUARD = 1e-300
# Statistics or unit scores this close, relatively, differ only by a fit's tolerance.
STATISTIC_TIE_RTOL = 1e-6
# Statistics are of order one, so a value this small is a rounded zero.
ZERO_STATISTIC_ATOL = 1e-20
# Lets a rounded zero statistic tie with the zero of an exact distribution.
LATTICE_TIE_ATOL = 1e-12
# Sorted projections of scores this close, relative to the largest, are equal rows.
SCORE_TIE_RTOL = 1e-10
# A term whose squared norm is this fraction of the largest is a rounded zero.
ZERO_TERM_SQUARED_RTOL = 1e-20
# A null variance below this times the squared mean is a rounded zero.
NULL_VARIANCE_RTOL = 1e-10
# Keeps the minimum attainable p-value below 1 / count despite the rounding of lgamma.
MIN_PVALUE_LOG_MARGIN = 1e-12
# Lets a count of permutations equal n_resamples despite the rounding of lgamma.
ENUMERATION_LOG_MARGIN = 1e-9
# Single-precision pivots, which are about standard normal, this close are tied.
PIVOT_TIE_ATOL = 1e-4
# The cube root of a smaller ratio to the null mean would magnify rounding error.
MIN_PIVOT_RATIO = 1e-3
# A variance estimate below this fraction of the statistic is a rounded zero.
MIN_VARIANCE_FRACTION = 1e-12
# A row this close to the spatial median, in median distances, coincides with it.
CENTER_TIE_RTOL = 1e-9
# A squared distance from inner products is zero below this times the squared norms.
GRAM_DISTANCE_RTOL = 1e-13
# Rows are clipped at this many median distances before their inner products are taken.
MAX_GRAM_NORM_RATIO = 1e8
# An eigenvalue of a Gram matrix below this fraction of the largest is a rounded zero.
NONZERO_EIGENVALUE_RTOL = 1e-9
# A column that is constant within groups gets this fraction of its size as its scale.
CONSTANT_SCALE_RTOL = 1e-9
# A leverage that is computed from an inverse matrix is rounding error below this.
MIN_LEVERAGE = 1e-10
# Keeps the odds of a trace at its maximum from magnifying single-precision rounding.
MIN_UNEXPLAINED_FRACTION = 1e-3
# A block design's information matrix has a zero eigenvalue below this.
BLOCK_CONTRAST_EIGENVALUE_ATOL = 1e-9
# An axis of the within-block shape that shrinks by this ratio is tending to zero.
BLOCK_SHAPE_COLLAPSE_RATIO = 1e-10
# Shortens Tyler's step so that a singular score scatter keeps a Cholesky factor.
BLOCK_SHAPE_STEP_DAMPING = 1e-12
# If sin(angle + 60 degrees) is below about this, the Fermat point is at that vertex.
FERMAT_VERTEX_ATOL = 1e-12

# --- Regression, regions and the other tests ---

# Regression fit. Relative tolerances refer to the median absolute response.

# A smaller residual is rounding error.
ZERO_RESIDUAL_RTOL = 1e-11
# The solver's smoothing can leave a residual this large where the exact one is zero.
SMOOTHED_ZERO_RESIDUAL_RTOL = 1e-8
# A smaller residual spread is rounding error, so it cannot serve as a scale.
ZERO_RESIDUAL_SPREAD_RTOL = 1e-9
# A smaller relative singular value shows exactly collinear responses.
RESPONSE_RANK_RTOL = 1e-14
# The relative rounding error of a residual: eight machine epsilons.
RESIDUAL_ROUNDING_RTOL = 8 * 2.0**-52

# Reweighted least squares. Residuals are whitened, with a median norm of about 1.

# The last smoothing parameter of the continuation.
MIN_SMOOTHING = 1e-8
# Up to this smoothing parameter, a solution may replace the unsmoothed one.
MAX_ACCEPTABLE_SMOOTHING = 1e-5
# Smooth enough for fast convergence, and accurate to three digits.
COARSE_SMOOTHING = 1e-3
# The gradient tolerance of a fit whose score statistic needs only three digits.
COARSE_FIT_GRADIENT_TOL = 1e-6
# The gradient tolerance of early continuation stages, which only give starting values.
EARLY_STAGE_GRADIENT_TOL = 1e-5
# Newton's inner loop must be this much more accurate than the outer iteration.
NEWTON_TOL_RATIO = 1e-5
# Keeps the smoothing bandwidth positive for a zero row of the design.
MIN_DESIGN_ROW_NORM = 1e-3
# Bounds the weights of a rank step if most residuals are zero.
MIN_RANK_WEIGHT_BANDWIDTH = 1e-3
# A larger rounding error in a whitened residual shows that the shape has collapsed.
MAX_WHITENED_ROUNDING_ERROR = 1e-5
# If 90% of the whitened residuals are shorter, outliers inflated the starting scale.
INFLATED_SCALE_RESIDUAL_NORM = 1e-3
# A shorter whitened residual has no reliable direction.
MIN_DIRECTED_RESIDUAL_NORM = 1e-3
# A shorter whitened residual counts as zero in the check for a unique minimum.
UNIQUENESS_ZERO_RESIDUAL_ATOL = 1e-5
# An eigenvalue this close to 1 marks a direction in which the objective is constant.
FLAT_DIRECTION_ATOL = 1e-10
# A second singular value this close to 1 shows signs in complementary subspaces.
SUBSPACE_SPLIT_ATOL = 1e-6
# These ridges make the Jacobian of signs invertible for residuals on a line.
JACOBIAN_RELATIVE_RIDGE = 1e-13
JACOBIAN_ABSOLUTE_RIDGE = 1e-15

# One response.

# The interior point method stops at this mean duality gap, for terms of size 1.
DUALITY_GAP_TOL = 1e-13
# Stops rounding errors from moving the iterate within an optimal face.
INTERIOR_POINT_RIDGE = 1e-11
# A smaller relative singular value of the Gram matrix within ties counts as zero.
WITHIN_TIES_GRAM_RTOL = 1e-9

# Ties among residuals.

# The relative error of residuals from the iterative solver.
ITERATIVE_RESIDUAL_RTOL = 1e-5
# The relative error of residuals from the linear program for one response.
LINEAR_PROGRAM_RESIDUAL_RTOL = 1e-9
# Divided by n, the merging distance at which continuous residuals rarely tie.
RESIDUAL_MERGE_RATE = 1e-3
# A smaller singular value of the differences between tied design rows counts as zero.
TIED_DESIGN_RANK_ATOL = 1e-8

# Sandwich covariance.

# Added to a denominator that can be exactly zero, without changing any other value.
SANDWICH_DENOMINATOR_FLOOR = 1e-300
# The same for a cluster's squared contrast weights, which are at most 1.
CLUSTER_WEIGHT_FLOOR = 1e-30
# Leverages that differ by less are equal; also the lower bound of 1 - leverage.
SANDWICH_LEVERAGE_ATOL = 1e-9
# A predictor with a smaller fraction of its variance within clusters is constant there.
WITHIN_VARIANCE_ATOL = 1e-12
# Standardized predictors of two clusters that differ by less are equal.
EQUAL_BETWEEN_ROWS_ATOL = 1e-9
# The last step of a smoothed spatial median, relative to a typical residual.
SMOOTHED_CENTER_TOL = 1e-8
# The rounding error of a cluster's level, relative to its values.
LEVEL_ROUNDING_RTOL = 1e-14
# A smaller part of a contrast, in one stratum of a clustered fit, is rounding error.
STRATUM_CONTRAST_RTOL = 1e-7
# Smaller whitened distances lose too many digits when computed from inner products.
MIN_GRAM_DISTANCE = 1e-3
# Keeps one singular sample from failing the Cholesky factorization of a whole stack.
STACKED_SHAPE_RIDGE = 1e-12
# Keeps the bandwidth positive in a group whose whitened residuals are all zero.
MIN_LOCAL_SPREAD = 1e-6
# A larger squared projection shows that one cluster determines part of a contrast.
SINGLE_CLUSTER_PROJECTION_ATOL = 1e-8
# Rounding must not decide the comparison of integer degrees of freedom.
INTEGER_DF_ATOL = 1e-6

# Contrasts and nested models.

# A normalized contrast this close to the span of earlier ones is redundant.
REDUNDANT_CONTRAST_TOL = 1e-9
# A contrast is estimable if it violates no aliasing relation by more than this.
ESTIMABLE_CONTRAST_ATOL = 1e-8
# The largest entry of a standardized predictor outside the span of a larger model.
NESTED_DESIGN_ATOL = 1e-6
# A predictor with a smaller relative loading is not part of the tested column.
TESTED_PREDICTOR_RTOL = 1e-6
# The relative rounding error of a confidence limit that is a difference of two values.
INTERVAL_LIMIT_RTOL = 1e-14

# Tests of sphericity and scatter, and sample sizes.

# Rows are tied below this squared distance, relative to their squared norms. Products
# of Gram matrices have a rounding error of epsilon over its square.
GRAM_TIE_RTOL = 1e-7
# Rows of median norm 1 are tied below this squared distance.
MIN_SQUARED_DIFFERENCE = 1e-40
# Below this variance, a squared norm over its mean is constant but for rounding.
MIN_NORM_RATIO_VARIANCE = 1e-16
# A chi-squared variable with this skewness is normal for practical purposes.
MIN_CHI_SQUARED_SKEWNESS = 1e-3
# Avoids division by zero for a spatial rank of zero.
MIN_SQUARED_RANK_NORM = 1e-20
# A smaller sum of pair weights shows that the center correction fits every cosine.
MIN_COSINE_PAIR_WEIGHT = 1e-9
# Keeps an estimated squared relative radius positive.
MIN_SQUARED_RELATIVE_RADIUS = 1e-6
# Avoids division by zero for constant jackknife pseudo-values.
PSEUDO_VALUE_VARIANCE_FLOOR = 1e-20
# Keeps the rounding errors of constant pseudo-values from being scaled up to scores.
PSEUDO_VALUE_SUM_SQUARES_FLOOR = 1e-10
# Makes the pooled kernel matrix positive definite for tied data.
KERNEL_SCATTER_RIDGE = 1e-12
# Keeps the scatter of a simulated study positive definite, relative to its diagonal.
SCREENING_RIDGE = 1e-9

# --- R's interface ---

# The default of `eps` in SpatialNP, MNM, ICSNP and ICS.
R_DEFAULT_EPS = 1e-6
# The default of `eps` in MNM's functions for randomised blocks.
R_DEFAULT_BLOCK_EPS = 1e-10
# The default of `eps.S` in MNM's spatial.sign2: signs shrink within this radius.
R_DEFAULT_SIGN_RADIUS = 1e-5
# Below this p-value of the sign test of location, the data are not centred at zero.
OFF_CENTER_WARNING_PVALUE = 1e-3
# A Cholesky pivot below this multiple of n makes the Wald covariance singular.
WALD_SPHERICITY_PIVOT_RTOL = 1e-7
# A squared Mahalanobis distance up to this is the rounding error of a central row.
CENTRAL_ROW_SQUARED_DISTANCE_ATOL = 1e-24
# Relative accuracy of the quadrature for the p-value of the kurtosis test.
KURTOSIS_TAIL_QUADRATURE_RTOL = 1e-10
# Magnitudes within this fraction of their median differ only by rounding.
TIED_MAGNITUDE_RTOL = 1e-11
# Lower bound on 1 - (canonical correlation)^2, which keeps its logarithm finite.
MIN_WILKS_FACTOR = 1e-300
# A residual below this fraction of the median residual norm is solver error.
MNM_ZERO_RESIDUAL_RTOL = 1e-6
# A negative eigenvalue within this fraction of the largest is rounding error.
MATRIX_ROOT_EIGENVALUE_RTOL = 1e-12
# The largest confidence level of a plotted ellipsoid, which keeps its radius finite.
MAX_ELLIPSOID_LEVEL = 1 - 1e-15
# A generalized kurtosis up to this fraction of the largest is zero but for rounding.
ZERO_KURTOSIS_RTOL = 1e-14
# Squared distances within this relative difference are tied in the MCD's row order.
MCD_TIED_DISTANCE_RTOL = 1e-8
