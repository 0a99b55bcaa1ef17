# Estimators of location, shape and scatter, by unaccelerated fixed-point iteration.
# scores.R gives the notation. Dotted argument names are SpatialNP's.

MAX_ITERATIONS <- 5000
# 1e5 times smaller than the default tolerance for comparing iterated results.
CONVERGENCE_RTOL <- 1e-9
# After this many joint steps, a center that is on a data point stays there.
MAX_STEPS_BEFORE_HOLDING_CENTER <- 300

# Apply update(center, V, step), which returns list(center, V), `steps` times or until
# convergence. Changes are measured in whitened coordinates, so they have no units.
iterate_fixed_point <- function(update, X, center, V, steps = Inf) {
  state <- list(center = center, V = V)
  for (step in seq_len(min(steps, MAX_ITERATIONS))) {
    previous <- state
    state <- update(previous$center, previous$V, step)
    W <- compute_inverse_root(previous$V)
    data_scale <- mean(abs(scale(X, scale = FALSE) %*% W))
    center_change <- (state$center - previous$center) %*% W / data_scale
    shape_change <- t(W) %*% (state$V - previous$V) %*% W
    if (is.infinite(steps) && max(abs(c(center_change, shape_change))) < CONVERGENCE_RTOL) {
      return(state)
    }
  }
  if (steps > MAX_ITERATIONS) {
    stop("the reference iteration did not converge in ", MAX_ITERATIONS, " steps")
  }
  state
}

# Location and shape ----------------------------------------------------------

# Weiszfeld's step: the mean of the points, weighted by inverse distance. If k points are
# at the center, it is shortened by max(0, 1 - k / |sum of signs|) (Vardi and Zhang 2000).
apply_weiszfeld_step <- function(points, center, V) {
  residuals <- subtract_point(points, center)
  whitened <- residuals %*% compute_inverse_root(V)
  distances <- compute_row_norms(whitened)
  weights <- ifelse(distances > 0, 1 / distances, 0)
  gradient_norm <- sqrt(sum(colSums(whitened * weights)^2))
  step_length <- max(0, 1 - sum(distances == 0) / gradient_norm, na.rm = TRUE)
  center + step_length * colSums(residuals * weights) / sum(weights)
}

# Weiszfeld's steps reach a median at a data point only in the limit, so first test
# whether the nearest point is the median.
update_spatial_median <- function(points, center, V) {
  if (ncol(points) == 1) {
    return(stats::median(points))
  }
  squared_distances <- compute_squared_distances(subtract_point(points, center), V)
  nearest <- points[which.min(squared_distances), ]
  if (all(apply_weiszfeld_step(points, nearest, V) == nearest)) {
    return(nearest)
  }
  apply_weiszfeld_step(points, center, V)
}

# Tyler's step for any scores: V^(1/2) (S'S / n) V^(1/2), scaled to determinant one.
apply_tyler_step <- function(S, V) {
  root <- solve(compute_inverse_root(V), tol = 0)
  normalize_determinant(t(root) %*% compute_mean_outer_product(S) %*% root)
}

# Estimate the center, the shape or both. `center` and `V` are starting or fixed values.
solve_score_equations <- function(X, score, center, V, estimate_center, estimate_shape, steps = Inf) {
  points <- X
  if (estimate_center && score == "signrank") points <- compute_walsh_averages(X)
  update_center <- if (is.finite(steps)) apply_weiszfeld_step else update_spatial_median
  update <- function(center, V, step) {
    # Joint steps can cycle around a data point.
    hold_center <- estimate_shape && step > MAX_STEPS_BEFORE_HOLDING_CENTER &&
      any(is_zero_row(subtract_point(points, center)))
    state <- list(center = center, V = V)
    if (estimate_center && !hold_center) state$center <- update_center(points, center, V)
    if (estimate_shape) state$V <- apply_tyler_step(compute_scores(X, score, center, V), V)
    state
  }
  if (estimate_shape) V <- normalize_determinant(V)
  iterate_fixed_point(update, X, center, V, steps)
}

# Return list(center, V), where V makes the covariance of the scores spherical.
fit_shape <- function(X, score, fixed.loc = FALSE, location = colMeans(X),
                      init = stats::cov(X), steps = Inf, ...) {
  estimate_center <- !fixed.loc && score %in% c("sign", "signrank")
  solve_score_equations(X, score, c(location), as.matrix(init), estimate_center,
    estimate_shape = TRUE, steps = steps
  )
}

# Return list(center, V): the spatial median of the rows ("sign") or of their Walsh
# averages ("signrank"). `shape` is TRUE (estimate it), FALSE (the identity) or a matrix.
fit_location <- function(X, score, init = NULL, shape = TRUE, steps = Inf, ...) {
  if (isTRUE(shape)) {
    if (is.null(init)) init <- fit_location(X, "sign", shape = FALSE)$center
    V <- fit_shape(X, score, fixed.loc = TRUE, location = init)$V
  } else {
    V <- get_fixed_shape(shape, X)
    W <- compute_inverse_root(V)
    if (is.null(init)) init <- apply(X %*% W, 2, stats::median) %*% solve(W, tol = 0)
  }
  solve_score_equations(X, score, c(init), V,
    estimate_center = TRUE, estimate_shape = isTRUE(shape), steps = steps
  )
}

# Scores with the attributes center and shape. Each of those arguments is TRUE (estimate
# it), FALSE (the origin or the identity) or a fixed value.
compute_standardized_scores <- function(X, score, center = TRUE, shape = TRUE, ...) {
  uses_center <- score %in% c("sign", "signrank")
  fixed_center <- if (is.numeric(center)) c(center) else numeric(ncol(X))
  if (uses_center && isTRUE(center) && (score == "signrank" || !isTRUE(shape))) {
    fit <- fit_location(X, score, shape = shape, ...)
  } else if (!isTRUE(shape)) {
    fit <- list(center = fixed_center, V = get_fixed_shape(shape, X))
  } else if (uses_center && !isTRUE(center)) {
    fit <- fit_shape(X, score, TRUE, fixed_center, ...)
  } else if (score == "symmsign" && is.null(list(...)$init)) {
    fit <- fit_shape(X, score, init = stats::cov(compute_pair_differences(X)), ...)
  } else {
    fit <- fit_shape(X, score, ...)
  }
  S <- compute_scores(X, score, fit$center, fit$V)
  if (uses_center) attr(S, "center") <- fit$center
  attr(S, "shape") <- fit$V
  S
}

# M-estimators ----------------------------------------------------------------

# r' V^-1 r for each row r.
compute_squared_distances <- function(residuals, V) {
  rowSums((residuals %*% compute_inverse_root(V))^2)
}

# Huber's weight of a squared distance t: min(1, k c / t) / (k b). Here c is the `qg`
# quantile of chi-squared(p), b gives consistency for normal data, and k is
# `variance_factor`, which is 2 for differences of rows.
build_huber_weight <- function(qg, p, variance_factor = 1) {
  cutoff <- stats::qchisq(qg, p)
  consistency <- 1
  if (qg < 1) consistency <- stats::pchisq(cutoff, p + 2) + cutoff * (1 - qg) / p
  function(t) pmin(1, variance_factor * cutoff / t) / (variance_factor * consistency)
}

# Huber's M-estimate. The location's weights are the square roots of the scatter's.
fit_huber <- function(X, qg = 0.9, fixed.loc = FALSE, location = colMeans(X),
                      init = stats::cov(X), steps = Inf, ...) {
  compute_weights <- build_huber_weight(qg, ncol(X))
  update <- function(center, V, step) {
    root_weights <- sqrt(compute_weights(compute_squared_distances(subtract_point(X, center), V)))
    if (!fixed.loc) center <- colSums(X * root_weights) / sum(root_weights)
    list(center = center, V = compute_mean_outer_product(subtract_point(X, center) * root_weights))
  }
  fit <- iterate_fixed_point(update, X, c(location), as.matrix(init), steps)
  list(location = fit$center, scatter = fit$V)
}

# Solve V = mean of w(d' V^-1 d) d d' over the differences d of rows. SpatialNP's
# function `name` selects w: Huber's, or (nu + p) / (nu + t), with nu = 0 for signs.
fit_symmetrized_scatter <- function(X, name, m = 10, qg = 0.9, nu = 1,
                                    init = stats::cov(X), steps = Inf, ...) {
  p <- ncol(X)
  max_lag <- if (endsWith(name, ".inc")) m else nrow(X)
  differences <- compute_pair_differences(X, max_lag)
  if (startsWith(name, "symmsign")) nu <- 0
  if (startsWith(name, "symmhuber")) {
    compute_weights <- build_huber_weight(qg, p, variance_factor = 2)
  } else {
    compute_weights <- function(t) ifelse(t > 0, (nu + p) / (nu + t), 0)
  }
  normalize <- if (nu == 0) normalize_determinant else identity
  update <- function(center, V, step) {
    weights <- compute_weights(compute_squared_distances(differences, V))
    list(center = center, V = normalize(compute_mean_outer_product(differences * sqrt(weights))))
  }
  iterate_fixed_point(update, X, numeric(p), normalize(as.matrix(init)), steps)$V
}
