# Reference implementations of MNM's mv.l1lm and its methods (Oja 2010).
# X is the n x q design, Y the n x p responses and B the q x p coefficients.

MAX_REGRESSION_ITERATIONS <- 50000
REGRESSION_RTOL <- 1e-11
# Accepted at the last iteration: rounding error in the sign of a zero residual can keep
# the shape from converging further.
REGRESSION_FALLBACK_RTOL <- 1e-8
# Signs are smoothed within this fraction of the median residual norm.
SIGN_SMOOTHING_RTOL <- 1e-8
# Below this effective dimension, the scores lie near a line.
MIN_EFFECTIVE_DIMENSION <- 1.5

# The n ranks, from the signs of the differences i < j.
convert_pair_signs_to_ranks <- function(pair_signs, n) {
  rowsum(rbind(pair_signs, -pair_signs), c(list_index_pairs(n))) / n
}

# The scores of zero residuals converge last, so solve X'S = 0 for them if that is unique.
solve_zero_residual_scores <- function(X, S, is_zero) {
  zero_rows <- X[is_zero, , drop = FALSE]
  if (any(is_zero) && qr(zero_rows)$rank == sum(is_zero)) {
    S[is_zero, ] <- S[is_zero, ] - qr.coef(qr(t(zero_rows)), crossprod(X, S))
  }
  S
}

# Solve X'S = 0 by iteratively reweighted least squares, where S holds the scores of the
# whitened residuals. Ranks are fitted as signs of pairwise differences, so for them X has
# no intercept. Returns list(B, V, S, sign_inputs).
fit_score_regression <- function(X, Y, score, is_inner) {
  design <- X
  responses <- Y
  if (score == "rank") {
    design <- compute_pair_differences(X)
    responses <- compute_pair_differences(Y)
  }
  solve_weighted <- function(root_weights) {
    qr.coef(qr(design * root_weights, tol = 0), responses * root_weights)
  }
  has_predictors <- ncol(X) > 0
  B <- if (has_predictors) solve_weighted(1) else matrix(0, 0, ncol(Y))
  V <- diag(ncol(Y))
  if (is_inner) V <- normalize_determinant(compute_mean_outer_product(responses - design %*% B))

  for (step in seq_len(MAX_REGRESSION_ITERATIONS)) {
    W <- compute_inverse_root(V)
    residuals <- (responses - design %*% B) %*% W
    median_norm <- compute_median_norm(residuals)
    smoothed_norms <- sqrt(rowSums(residuals^2) + (SIGN_SMOOTHING_RTOL * median_norm)^2)
    S <- switch(score,
      identity = residuals,
      sign = residuals / smoothed_norms,
      rank = convert_pair_signs_to_ranks(residuals / smoothed_norms, nrow(Y))
    )
    previous <- list(B = B, V = V)
    if (has_predictors && score != "identity") B <- solve_weighted(smoothed_norms^-0.5)
    if (is_inner) V <- apply_tyler_step(S, V)

    fitted_change <- design %*% (B - previous$B) %*% W / median_norm
    shape_change <- t(W) %*% (V - previous$V) %*% W
    tolerance <- if (step < MAX_REGRESSION_ITERATIONS) REGRESSION_RTOL else REGRESSION_FALLBACK_RTOL
    if (max(abs(c(fitted_change, shape_change))) < tolerance) {
      if (score == "sign") {
        S <- solve_zero_residual_scores(X, S, smoothed_norms < ZERO_RESIDUAL_RTOL * median_norm)
      }
      return(list(B = B, V = V, S = S, sign_inputs = residuals))
    }
  }
  stop("the reference iteration did not converge in ", MAX_REGRESSION_ITERATIONS, " steps")
}

# The columns of the model matrix that are fitted. Ranks cannot estimate an intercept.
select_predictors <- function(model_matrix, score) {
  model_matrix[, score != "rank" | colnames(model_matrix) != "(Intercept)", drop = FALSE]
}

# tr(C)^2 / tr(C^2) for C = S'S: 1 if the scores lie on a line, and p if they are spherical.
compute_effective_dimension <- function(S) sum(S^2)^2 / sum(crossprod(S)^2)

# The p x p factor of the coefficients' covariance, for signs or ranks. If a residual is
# zero or the scores lie near a line, the Jacobian is smoothed with compat's heuristic
# bandwidth, and the result is corrected for the degrees of freedom.
compute_regression_sandwich <- function(fit, centered_residuals, score, predictor_count) {
  median_norm <- compute_median_norm(centered_residuals %*% compute_inverse_root(fit$V))
  has_zero_residual <- min(compute_row_norms(fit$sign_inputs)) < ZERO_RESIDUAL_RTOL * median_norm
  if (!has_zero_residual && compute_effective_dimension(fit$S) >= MIN_EFFECTIVE_DIMENSION) {
    return(compute_sandwich_covariance(fit$sign_inputs, fit$S, fit$V))
  }
  n <- nrow(centered_residuals)
  if (score == "sign") {
    parameter_fraction <- predictor_count / n
    bandwidth <- median_norm * (1.15 * parameter_fraction^(1 / 3))
  } else {
    parameter_fraction <- (predictor_count + 1) / n
    bandwidth <- median_norm * sqrt(parameter_fraction)
  }
  compute_sandwich_covariance(fit$sign_inputs, fit$S, fit$V, bandwidth) / (1 - parameter_fraction)
}

# The fields of mv.l1lm's result, with the score test that all coefficients are zero.
fit_linear_model <- function(model_matrix, Y, score, is_inner) {
  X <- select_predictors(model_matrix, score)
  fit <- fit_score_regression(X, Y, score, is_inner)
  residuals <- Y - X %*% fit$B
  residual_center <- numeric(ncol(Y))
  if (score == "rank") {
    residual_center <- fit_location(residuals, "signrank", shape = fit$V)$center
    X <- center_columns(X)
  }
  centered_residuals <- subtract_point(residuals, residual_center)
  if (score == "identity") {
    covariance <- compute_mean_outer_product(residuals)
  } else {
    covariance <- compute_regression_sandwich(fit, centered_residuals, score, ncol(X))
  }
  intercept <- NULL
  if (ncol(X) < ncol(model_matrix)) { # select_predictors dropped the intercept
    intercept <- residual_center
    residuals <- centered_residuals
  }
  null_fit <- fit_score_regression(X[, 0], Y, score, is_inner)
  test <- build_chisq_result(compute_score_statistic(null_fit$S, X), length(fit$B))
  c(test, list(
    coefficients = fit$B,
    residuals = residuals,
    fitted.values = Y - residuals,
    vcov = covariance %x% chol2inv(qr.R(qr(X, tol = 0))),
    intercept = intercept,
    S.mat = if (is_inner) fit$V,
    sign_inputs = fit$sign_inputs,
    effective_dimension = compute_effective_dimension(fit$S)
  ))
}

# An lm object for mv.l1lm's arguments. Only its model matrix `x` and responses `y` are used.
build_model <- function(...) {
  arguments <- list(...)
  arguments <- arguments[intersect(names(arguments), c("formula", "data", "subset", "na.action"))]
  previous_options <- options(contrasts = c("contr.treatment", "contr.treatment")) # as in mv.l1lm
  on.exit(options(previous_options))
  do.call(stats::lm, c(arguments, x = TRUE, y = TRUE))
}

fit_formula_model <- function(scores = "identity", stand = "outer", ...) {
  model <- build_model(...)
  fit_linear_model(model$x, model$y, match.arg(scores, MNM_SCORES), is_inner_standardization(stand))
}

# Predictions with the contrasts that the model was fitted with.
predict_responses <- function(object, newdata, na.action = stats::na.pass) {
  terms <- stats::delete.response(object$terms)
  frame <- stats::model.frame(terms, newdata, na.action = na.action, xlev = object$xlevels)
  X <- stats::model.matrix(terms, frame, attr(object$x, "contrasts"))
  if (object$scores == "identity") object$coefficients <- qr.coef(qr(object$x, tol = 0), object$y)
  X %*% rbind(object$intercept, object$coefficients)
}

# The score test or the Wald test of the model `object2` within the model `object`.
compare_nested_models <- function(object, object2, test = "Score") {
  score <- object$scores
  is_inner <- object$stand == "inner"
  full_design <- select_predictors(object$x, score)
  reduced_design <- select_predictors(object2$x, score)
  df <- (ncol(full_design) - ncol(reduced_design)) * ncol(object$y)
  if (startsWith("Score", test)) {
    fit <- fit_score_regression(reduced_design, object$y, score, is_inner)
    if (score == "rank") full_design <- center_columns(full_design)
    statistic <- compute_score_statistic(fit$S, full_design)
  } else {
    fit <- fit_linear_model(object$x, object$y, score, is_inner)
    is_tested <- rep(!colnames(full_design) %in% colnames(reduced_design), ncol(object$y))
    statistic <- stats::mahalanobis(c(fit$coefficients)[is_tested], FALSE, fit$vcov[is_tested, is_tested])
  }
  c(build_chisq_result(statistic, df), fit["sign_inputs"])
}
