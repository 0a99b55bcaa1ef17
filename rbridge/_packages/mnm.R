# Reference implementations of MNM's functions (Oja 2010), apart from regression, which
# is in mnm_regression.R. scores.R gives the notation. Dotted argument names are MNM's.
#
# A result's `sign_inputs` are the vectors whose spatial signs the method sums: residuals,
# or their differences or averages. mnm.py checks whether one of them is near zero.

MNM_SCORES <- c("identity", "sign", "rank")
# A residual below this fraction of the median norm counts as zero.
ZERO_RESIDUAL_RTOL <- 1e-6

is_inner_standardization <- function(stand) match.arg(stand, c("outer", "inner")) == "inner"
center_columns <- function(S) sweep(S, 2, colMeans(S))
compute_median_norm <- function(Z) stats::median(compute_row_norms(Z))

# n tr(S' P S (S'S)^-1), where P projects onto the columns of `design`.
compute_score_statistic <- function(S, design, n = nrow(S)) {
  n * sum(crossprod(qr.Q(qr(design)), qr.Q(qr(S)))^2)
}

# V^(1/2) A^-1 B A^-1 V^(1/2). B = S'S / n, and A is the mean Jacobian of the signs,
# (I - z z' / r^2) / r, where z is a row of `sign_inputs` and r^2 = |z|^2 + bandwidth^2.
compute_sandwich_covariance <- function(sign_inputs, S, V, bandwidth = 0) {
  norms <- sqrt(rowSums(sign_inputs^2) + bandwidth^2)
  weights <- ifelse(norms > ZERO_RESIDUAL_RTOL * stats::median(norms), 1 / norms, 0)
  A <- (sum(weights) * diag(ncol(S)) - crossprod(sign_inputs * weights^1.5)) / nrow(sign_inputs)
  compute_mean_outer_product(S %*% solve(A) %*% solve(compute_inverse_root(V), tol = 0))
}

# Tests -------------------------------------------------------------------------

# Return list(S, sign_inputs). Without `center`, ranks are signed ranks about the origin.
compute_mnm_scores <- function(X, score, is_inner, center = TRUE) {
  S <- X
  sign_inputs <- NULL
  if (score == "rank" && !center) score <- "signrank"
  if (score != "identity") S <- compute_standardized_scores(X, score, center, is_inner)
  if (score == "sign") {
    sign_inputs <- subtract_point(X, attr(S, "center")) %*% compute_inverse_root(attr(S, "shape"))
  }
  if (center) S <- center_columns(S)
  list(S = S, sign_inputs = sign_inputs)
}

build_mnm_result <- function(statistic, draw_statistic, df, sign_inputs,
                             method = "approximation", n.simu = 1000, ...) {
  if (startsWith("approximation", method)) {
    result <- build_chisq_result(statistic, df)
  } else {
    result <- build_resampled_result(statistic, draw_statistic, n.simu)
  }
  c(result, list(sign_inputs = sign_inputs))
}

run_mnm_one_sample_test <- function(X, mu = 0, score = "identity", stand = "outer", ...) {
  X <- subtract_point(X, rep_len(mu, ncol(X)))
  fit <- compute_mnm_scores(X, match.arg(score, MNM_SCORES), is_inner_standardization(stand), center = FALSE)
  statistic <- compute_score_statistic(fit$S, rep(1, nrow(X)))
  draw_statistic <- function() compute_score_statistic(fit$S, draw_sign_flips(nrow(X)))
  sign_inputs <- fit$sign_inputs
  if (is.null(sign_inputs)) sign_inputs <- compute_walsh_averages(X)
  build_mnm_result(statistic, draw_statistic, ncol(X), sign_inputs, ...)
}

run_mnm_group_test <- function(X, g, score = "identity", stand = "outer", ...) {
  fit <- compute_mnm_scores(X, match.arg(score, MNM_SCORES), is_inner_standardization(stand))
  compute_statistic <- function(g) compute_score_statistic(fit$S, stats::model.matrix(~g))
  draw_statistic <- function() compute_statistic(sample(g))
  df <- ncol(X) * (nlevels(g) - 1)
  build_mnm_result(compute_statistic(g), draw_statistic, df, fit$sign_inputs, ...)
}

# Return the statistic as a function of the order of Y's rows. It is n p q times the squared
# mean cross product of the symmetrised signs, standardized by the ranks.
build_symmsign_statistic <- function(X, Y, x_ranks, y_ranks) {
  x_scores <- compute_scores(X, "symmsign", V = fit_shape(X, "rank")$V)
  y_shape <- fit_shape(Y, "rank")$V
  df <- ncol(X) * ncol(Y)
  denominator <- 4 * compute_mean_squared_norm(x_ranks) * compute_mean_squared_norm(y_ranks) * nrow(x_scores)^2
  function(row_order) {
    y_scores <- compute_scores(Y[row_order, , drop = FALSE], "symmsign", V = y_shape)
    nrow(X) * df * sum(crossprod(x_scores, y_scores)^2) / denominator
  }
}

run_mnm_independence_test <- function(X, Y, score = "identity", ...) {
  score <- match.arg(score, c(MNM_SCORES, "symmsign"))
  n <- nrow(X)
  fitted_score <- if (score == "symmsign") "rank" else score
  x_fit <- compute_mnm_scores(X, fitted_score, is_inner = TRUE)
  y_fit <- compute_mnm_scores(Y, fitted_score, is_inner = TRUE)
  if (score == "symmsign") {
    compute_statistic <- build_symmsign_statistic(X, Y, x_fit$S, y_fit$S)
  } else {
    compute_statistic <- function(row_order) compute_score_statistic(x_fit$S, y_fit$S[row_order, ])
  }
  sign_inputs <- NULL
  if (score == "sign") { # X and Y may differ in width, so only relative norms are kept
    compute_relative_norms <- function(Z) compute_row_norms(Z) / compute_median_norm(Z)
    sign_inputs <- cbind(c(compute_relative_norms(x_fit$sign_inputs), compute_relative_norms(y_fit$sign_inputs)))
  }
  draw_statistic <- function() compute_statistic(sample(n))
  build_mnm_result(compute_statistic(seq_len(n)), draw_statistic, ncol(X) * ncol(Y), sign_inputs, ...)
}

run_mnm_sphericity_test <- function(X, score = "identity", location = "est", ...) {
  score <- match.arg(score, c("identity", "sign", "symmsign"))
  if (startsWith("estimate", location)) {
    X <- subtract_point(X, fit_location(X, "sign", shape = FALSE)$center)
  }
  c(run_sphericity_test(X, score), list(sign_inputs = X))
}

# Block designs -----------------------------------------------------------------

# Return list(S, V, sign_inputs), with scores computed within each block under the shape V.
compute_block_scores <- function(X, block, score, V) {
  S <- X
  sign_inputs <- X
  for (rows in split(seq_len(nrow(X)), block)) {
    block_rows <- X[rows, , drop = FALSE]
    if (score == "identity") {
      S[rows, ] <- center_columns(block_rows)
    } else if (score == "rank" || length(rows) == 2) { # two rows have no unique median
      S[rows, ] <- compute_scores(block_rows, "rank", V = V)
    } else {
      residuals <- subtract_point(block_rows, fit_location(block_rows, "sign", shape = V)$center)
      signs <- compute_signs(residuals %*% compute_inverse_root(V))
      # Rows at the median get the scores that make the block's sum zero.
      is_at_median <- is_zero_row(residuals)
      S[rows, ] <- signs - outer(is_at_median / max(sum(is_at_median), 1), colSums(signs))
      sign_inputs[rows, ] <- residuals
    }
  }
  if (score != "sign") sign_inputs <- NULL
  list(S = S, V = V, sign_inputs = sign_inputs)
}

# Block scores under the identity or, if `is_inner`, the shape that makes them spherical.
fit_block_scores <- function(X, block, score, is_inner) {
  V <- diag(ncol(X))
  if (is_inner && score != "identity") {
    if (score == "sign") V <- fit_block_scores(X, block, "rank", is_inner = TRUE)$V
    update <- function(center, V, step) {
      list(center = center, V = apply_tyler_step(compute_block_scores(X, block, score, V)$S, V))
    }
    V <- iterate_fixed_point(update, X, numeric(ncol(X)), V)$V
  }
  compute_block_scores(X, block, score, V)
}

run_block_test <- function(x, block, treatment, score = "identity", stand = "outer", ...) {
  fit <- fit_block_scores(x, block, match.arg(score, MNM_SCORES), is_inner_standardization(stand))
  compute_statistic <- function(g) {
    compute_score_statistic(fit$S, stats::model.matrix(~ factor(g)), nrow(x) - nlevels(block))
  }
  draw_statistic <- function() compute_statistic(stats::ave(as.integer(treatment), block, FUN = sample))
  df <- ncol(x) * (nlevels(treatment) - 1)
  build_mnm_result(compute_statistic(treatment), draw_statistic, df, fit$sign_inputs, ...)
}

# Return the k x p treatment means, and the covariance of a difference of two.
estimate_mean_effects <- function(X, block, treatment) {
  fit <- stats::lm(X ~ block + treatment)
  list(
    effects = rowsum(X, treatment) / nlevels(block),
    vcov = 2 * crossprod(cbind(fit$residuals)) / fit$df.residual / nlevels(block)
  )
}

# Treatment i's effect is the sum over j of the spatial median of its within-block
# differences from treatment j, divided by k. Returns the same fields as above.
estimate_median_effects <- function(X, block, treatment, V) {
  k <- nlevels(treatment)
  sorted_rows <- X[order(treatment, block), ]
  get_treatment_rows <- function(i) sorted_rows[sort(as.integer(treatment)) == i, ]
  subtract_treatments <- function(i, j) get_treatment_rows(i) - get_treatment_rows(j)
  map_treatment_pairs <- function(f) {
    lapply(1:k, function(i) lapply(setdiff(1:k, i), function(j) f(i, j)))
  }
  average_over_partners <- function(f) {
    do.call(rbind, lapply(map_treatment_pairs(f), function(terms) Reduce(`+`, terms) / k))
  }

  effects <- average_over_partners(function(i, j) {
    fit_location(subtract_treatments(i, j), "sign", shape = V)$center
  })
  compute_residuals <- function(i, j) {
    subtract_point(subtract_treatments(i, j), effects[i, ] - effects[j, ]) %*% compute_inverse_root(V)
  }
  all_residuals <- do.call(rbind, unlist(map_treatment_pairs(compute_residuals), recursive = FALSE))
  zero_threshold <- ZERO_RESIDUAL_RTOL * compute_median_norm(all_residuals)
  ranks <- average_over_partners(function(i, j) {
    residuals <- compute_residuals(i, j)
    residuals[compute_row_norms(residuals) <= zero_threshold, ] <- 0
    compute_signs(residuals)
  })
  vcov <- compute_sandwich_covariance(all_residuals, ranks, V) * 2 * k / (k - 1) / nlevels(block)
  list(effects = effects, vcov = vcov)
}

# One list(location, vcov) for each pair of treatments.
estimate_treatment_differences <- function(x, block, treatment, score = "identity", stand = "outer", ...) {
  score <- match.arg(score, MNM_SCORES)
  if (score == "identity") {
    fit <- estimate_mean_effects(x, block, treatment)
  } else {
    V <- diag(ncol(x))
    if (is_inner_standardization(stand)) V <- fit_block_scores(x, block, score, is_inner = TRUE)$V
    fit <- estimate_median_effects(x, block, treatment, V)
  }
  pairs <- list_index_pairs(nlevels(treatment))
  lapply(seq_len(nrow(pairs)), function(index) {
    list(location = fit$effects[pairs[index, 2], ] - fit$effects[pairs[index, 1], ], vcov = fit$vcov)
  })
}

# Locations and shapes ----------------------------------------------------------

# The spatial median or the Hodges-Lehmann estimate, with its sandwich covariance.
estimate_mnm_location <- function(X, score = "identity", stand = "outer", ...) {
  score <- c(sign = "sign", rank = "signrank")[[match.arg(score, MNM_SCORES)]]
  fit <- fit_location(X, score, shape = is_inner_standardization(stand))
  W <- compute_inverse_root(fit$V)
  if (score == "sign") {
    sign_inputs <- subtract_point(X, fit$center) %*% W
  } else { # the sums of two residuals
    pair_averages <- compute_walsh_averages(X)[-seq_len(nrow(X)), ]
    sign_inputs <- subtract_point(pair_averages, fit$center) %*% W * 2
  }
  S <- compute_scores(X, score, fit$center, fit$V)
  vcov <- compute_sandwich_covariance(sign_inputs, S, fit$V) / nrow(X)
  list(location = fit$center, vcov = vcov, sign_inputs = sign_inputs)
}

# The first group's location minus the second's, by regression on a group indicator.
estimate_mnm_shift <- function(X, g, score = "identity", stand = "outer", ...) {
  score <- match.arg(score, MNM_SCORES)
  in_first_group <- as.integer(g) == 1
  design <- cbind(as.numeric(in_first_group))
  if (score != "rank") design <- cbind(design, 1)
  fit <- fit_score_regression(design, X, score, is_inner_standardization(stand))
  shift <- fit$B[1, ]

  sign_inputs <- fit$sign_inputs
  if (score == "rank") {
    is_between_groups <- c(compute_pair_differences(cbind(in_first_group))) != 0
    sign_inputs <- sign_inputs[is_between_groups, ]
  }
  norms <- compute_row_norms(sign_inputs)
  is_zero <- norms < ZERO_RESIDUAL_RTOL * stats::median(norms)
  if (score == "sign") {
    S <- fit$S
    S[is_zero, ] <- 0
  } else if (score == "rank" && any(is_zero)) {
    pair_signs <- compute_signs(fit$sign_inputs)
    pair_signs[compute_row_norms(fit$sign_inputs) <= max(norms[is_zero]), ] <- 0
    S <- convert_pair_signs_to_ranks(pair_signs, nrow(X))
  } else {
    S <- compute_scores(X - in_first_group %o% shift, "rank", V = fit$V)
  }
  vcov <- compute_sandwich_covariance(sign_inputs, S, fit$V) * sum(1 / table(g))
  list(location = shift, vcov = vcov, sign_inputs = sign_inputs)
}

# The inner shape with trace p, or the covariance of the unwhitened scores.
estimate_mnm_shape <- function(X, score = "identity", estimate = "outer", location = NULL, ...) {
  score <- match.arg(score, c(MNM_SCORES, "symmsign"))
  is_inner <- is_inner_standardization(estimate)
  center <- if (is.null(location)) TRUE else location
  S <- compute_standardized_scores(X, score, center, is_inner)
  V <- attr(S, "shape")
  shape <- if (is_inner) V * ncol(X) / sum(diag(V)) else compute_mean_outer_product(S)
  sign_inputs <- NULL
  if (score == "sign") sign_inputs <- subtract_point(X, attr(S, "center")) %*% compute_inverse_root(V)
  list(value = shape, sign_inputs = sign_inputs)
}

compute_principal_components <- function(X, ...) {
  shape <- estimate_mnm_shape(X, ...)
  decomposition <- eigen(shape$value, symmetric = TRUE)
  list(
    EigenV = decomposition$values / mean(decomposition$values),
    loadings = decomposition$vectors,
    scores = X %*% decomposition$vectors,
    n.obs = nrow(X),
    p = ncol(X),
    sign_inputs = shape$sign_inputs
  )
}

# spatial.sign2: z / max(|z|, eps.S) for each whitened residual z.
compute_regularized_signs <- function(X, center = TRUE, shape = TRUE, eps.S = 1e-5, ...) {
  fit <- attributes(compute_standardized_scores(X, "sign", center, shape))
  Z <- subtract_point(X, fit$center) %*% compute_inverse_root(fit$shape)
  list(value = Z / pmax(compute_row_norms(Z), eps.S), center = fit$center, shape = fit$shape, sign_inputs = Z)
}

# Dispatch by function name -----------------------------------------------------

# Return `args` with tables as matrices and labels as factors, without incomplete rows.
drop_incomplete_mnm_rows <- function(args) {
  table_names <- intersect(c("X", "Y", "x"), names(args))
  factor_names <- intersect(c("g", "block", "treatment"), names(args))
  is_complete <- do.call(stats::complete.cases, unname(args[c(table_names, factor_names)]))
  args[table_names] <- lapply(args[table_names], function(X) unname(as.matrix(X))[is_complete, , drop = FALSE])
  args[factor_names] <- lapply(args[factor_names], function(g) factor(g[is_complete]))
  args
}

# The correct result of MNM's function or method `name` for the arguments `args`.
compute_mnm_reference <- function(name, args) {
  if (!name %in% c("mv.l1lm", "anova", "predict")) args <- drop_incomplete_mnm_rows(args)
  reference_function <- switch(name,
    mv.1sample.test = run_mnm_one_sample_test,
    mv.Csample.test = run_mnm_group_test,
    mv.2way.test = run_block_test,
    mv.ind.test = run_mnm_independence_test,
    mv.shape.test = run_mnm_sphericity_test,
    mv.1sample.est = estimate_mnm_location,
    mv.2sample.est = estimate_mnm_shift,
    mv.2way.est = estimate_treatment_differences,
    mv.l1lm = fit_formula_model,
    anova = compare_nested_models,
    predict = predict_responses,
    mv.shape.est = estimate_mnm_shape,
    mvPCA = compute_principal_components,
    spatial.sign2 = compute_regularized_signs
  )
  do.call(reference_function, args)
}
