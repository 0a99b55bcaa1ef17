# Reference implementations of SpatialNP's functions. scores.R gives the notation.
# Dotted argument names are SpatialNP's.

# A resampled statistic this close to the observed one counts as equal to it.
TIED_STATISTIC_RTOL <- 1e-5
TIED_STATISTIC_ATOL <- 1e-10

# P-values --------------------------------------------------------------------

build_chisq_result <- function(statistic, df) {
  pvalue <- stats::pchisq(statistic, df, lower.tail = FALSE)
  list(statistic = statistic, parameter = df, p.value = pvalue)
}

# (1 + number of draws >= observed) / (1 + replication_count). draw_statistic() returns
# one statistic under the null hypothesis.
build_resampled_result <- function(statistic, draw_statistic, replication_count, observed = statistic) {
  null_statistics <- replicate(replication_count, draw_statistic())
  threshold <- observed * (1 - TIED_STATISTIC_RTOL) - TIED_STATISTIC_ATOL
  pvalue <- (1 + sum(null_statistics >= threshold)) / (1 + replication_count)
  list(statistic = statistic, parameter = replication_count, p.value = pvalue)
}

draw_sign_flips <- function(count) sample(c(-1, 1), count, replace = TRUE)

# Location --------------------------------------------------------------------

# Centered scores, divided by their root mean squared norm, which corrects for ties.
compute_test_scores <- function(X, score, ...) {
  n <- nrow(X)
  S <- scale(compute_standardized_scores(X, score, ...), scale = FALSE)
  mean_squared_norm <- compute_mean_squared_norm(S)
  if (score == "sign" && ncol(X) == 1 && n %% 2 == 1) {
    # The zero sign of the median itself is not a tie.
    mean_squared_norm <- mean_squared_norm * (n / (n - 1))
  }
  S / sqrt(mean_squared_norm)
}

# n p |mean of s_i|^2 / mean of |s_i|^2.
compute_one_sample_statistic <- function(S) {
  nrow(S) * ncol(S) * sum(colMeans(S)^2) / compute_mean_squared_norm(S)
}

# SpatialNP's version: the mean sign of the Walsh averages, with the n rows themselves
# not whitened, and standardized by the ranks.
compute_signed_rank_statistic <- function(X, ...) {
  n <- nrow(X)
  V <- fit_shape(X, "signrank", ...)$V
  pair_averages <- compute_walsh_averages(X)[-seq_len(n), , drop = FALSE]
  signs <- rbind(compute_signs(X), compute_signs(pair_averages %*% compute_inverse_root(V)))
  ranks <- compute_scores(X, "rank", V = V)
  n * ncol(X) * sum(colMeans(signs)^2) / (4 * compute_mean_squared_norm(ranks))
}

run_one_sample_test <- function(X, score, cond, cond.n, ...) {
  if (score == "sign") {
    S <- compute_standardized_scores(X, "sign", FALSE, ...)
    statistic <- compute_one_sample_statistic(S)
  } else {
    if (cond) S <- compute_standardized_scores(X, "signrank", FALSE, ...)
    statistic <- compute_signed_rank_statistic(X, ...)
  }
  if (!cond) {
    return(build_chisq_result(statistic, ncol(X)))
  }
  draw_statistic <- function() compute_one_sample_statistic(S * draw_sign_flips(nrow(X)))
  build_resampled_result(statistic, draw_statistic, cond.n, observed = compute_one_sample_statistic(S))
}

# For several groups, the statistic is p times the sum of n_g |mean score of group g|^2.
run_location_test <- function(X, Y = NULL, g = NULL, score = "sign", nullvalue = 0,
                              cond = FALSE, cond.n = 1000, ...) {
  score <- match.arg(score, c("sign", "rank"))
  if (!is.null(Y)) {
    g <- rep(1:2, c(nrow(X), nrow(Y)))
    X <- rbind(X, Y)
  }
  groups <- if (is.null(g)) rep(1, nrow(X)) else as.integer(factor(g))
  group_count <- max(groups)
  if (group_count <= 2) {
    X[groups == 1, ] <- subtract_point(X[groups == 1, , drop = FALSE], rep_len(nullvalue, ncol(X)))
  }
  if (group_count == 1) {
    return(run_one_sample_test(X, score, cond, cond.n, ...))
  }
  S <- compute_test_scores(X, score, ...)
  compute_statistic <- function(groups) ncol(X) * sum(rowsum(S, groups)^2 / tabulate(groups))
  statistic <- compute_statistic(groups)
  if (!cond) {
    return(build_chisq_result(statistic, ncol(X) * (group_count - 1)))
  }
  build_resampled_result(statistic, function() compute_statistic(sample(groups)), cond.n)
}

# Independence ----------------------------------------------------------------

# The two matrices that sr.indep.test compares.
split_columns <- function(X, Y = NULL, g = NULL, regexp = FALSE, ...) {
  if (is.null(g)) {
    return(list(X, Y))
  }
  if (regexp) g <- grep(g, colnames(X))
  if (is.factor(g)) g <- as.integer(g) == 1
  first_columns <- stats::setNames(seq_len(ncol(X)), colnames(X))[g]
  list(X[, first_columns, drop = FALSE], X[, -first_columns, drop = FALSE])
}

# Return a function from a row order to the standardized scores of X in that order.
build_score_function <- function(X, score) {
  n <- nrow(X)
  # Without ties, this makes univariate ranks have their asymptotic variance.
  variance_factor <- 1
  if (score != "sign" && ncol(X) == 1) variance_factor <- n^2 / (n^2 - 1)
  if (score != "symmsign") {
    S <- compute_test_scores(X, score) / sqrt(variance_factor)
    return(function(row_order) S[row_order, , drop = FALSE])
  }
  ranks <- compute_standardized_scores(X, "rank")
  score_scale <- sqrt(2 * variance_factor * compute_mean_squared_norm(ranks))
  V <- fit_shape(X, score)$V
  function(row_order) compute_scores(X[row_order, , drop = FALSE], score, V = V) / score_scale
}

# The statistic is n p q times the squared norm of the scores' mean cross product.
run_independence_test <- function(X, score = "sign", cond = FALSE, cond.n = 1000, ...) {
  score <- match.arg(score, c("sign", "symmsign", "rank"))
  matrices <- split_columns(X, ...)
  n <- nrow(X)
  df <- prod(vapply(matrices, ncol, 1))
  first_scores <- build_score_function(matrices[[1]], score)(seq_len(n))
  compute_second_scores <- build_score_function(matrices[[2]], score)
  compute_statistic <- function(row_order) {
    cross_product <- crossprod(first_scores, compute_second_scores(row_order))
    n * df * sum((cross_product / nrow(first_scores))^2)
  }
  statistic <- compute_statistic(seq_len(n))
  if (!cond) {
    return(build_chisq_result(statistic, df))
  }
  build_resampled_result(statistic, function() compute_statistic(sample(n)), cond.n)
}

# Sphericity ------------------------------------------------------------------

# M - I tr(M) / p, as a vector.
remove_trace <- function(M) c(M - diag(mean(diag(M)), ncol(M)))
compute_sphericity_df <- function(X) (ncol(X) + 2) * (ncol(X) - 1) / 2

# Row i contributes h_i = mean over j != i of U(x_i - x_j) U(x_i - x_j)' to Kendall's tau
# matrix. Return the means and variances of the trace-free h_i on their principal axes.
compute_kendall_moments <- function(X, shape) {
  W <- compute_inverse_root(get_fixed_shape(shape, X))
  sum_sign_products <- function(x) remove_trace(crossprod(compute_signs(subtract_point(X, x) %*% W)))
  row_terms <- map_rows(X, sum_sign_products) / (nrow(X) - 1)
  axes <- eigen(compute_mean_outer_product(scale(row_terms, scale = FALSE)), symmetric = TRUE)
  leading <- seq_len(compute_sphericity_df(X))
  list(means = colMeans(row_terms) %*% axes$vectors[, leading], variances = axes$values[leading])
}

# For signs, n p (p + 2) / 2 times the squared norm of the trace-free sign covariance.
# For symmetrised signs, the Wald statistic of Kendall's tau matrix.
run_sphericity_test <- function(X, score = "sign", shape = NULL) {
  p <- ncol(X)
  if (match.arg(score, c("sign", "symmsign")) == "symmsign") {
    moments <- compute_kendall_moments(X, shape)
    statistic <- nrow(X) / 4 * sum(moments$means^2 / moments$variances)
  } else {
    S <- compute_scores(X[!is_zero_row(X), , drop = FALSE], "sign", V = get_fixed_shape(shape, X))
    statistic <- nrow(S) * p * (p + 2) / 2 * sum(remove_trace(compute_mean_outer_product(S))^2)
  }
  build_chisq_result(statistic, compute_sphericity_df(X))
}

# Dispatch by function name ---------------------------------------------------

# Return `args` with X and Y as matrices, and without incomplete rows or na.action.
drop_incomplete_rows <- function(name, args) {
  matrix_names <- intersect(c("X", "Y"), names(args))
  args[matrix_names] <- lapply(args[matrix_names], as.matrix)
  aligned_names <- matrix_names # the arguments that share their rows
  if (name == "sr.loc.test" && "Y" %in% matrix_names) {
    args$Y <- args$Y[stats::complete.cases(args$Y), , drop = FALSE]
    aligned_names <- "X"
  } else if (name == "sr.loc.test") {
    aligned_names <- c("X", intersect("g", names(args)))
  }
  is_complete <- do.call(stats::complete.cases, unname(args[aligned_names]))
  args[aligned_names] <- lapply(args[aligned_names], function(x) {
    if (is.matrix(x)) x[is_complete, , drop = FALSE] else x[is_complete]
  })
  args[names(args) != "na.action"]
}

build_covariance_function <- function(score) {
  function(X, location = fit_location(X, score, shape = FALSE)$center) {
    compute_mean_outer_product(compute_scores(X, score, c(location)))
  }
}

build_shape_function <- function(default_score) {
  function(X, score = default_score, ...) {
    score <- match.arg(score, c("sign", "symmsign", "rank", "signrank"))
    fit <- fit_shape(X, score, ...)
    if (score %in% c("sign", "signrank")) attr(fit$V, "location") <- fit$center
    fit$V
  }
}

build_location_function <- function(default_score) {
  function(X, score = default_score, ...) {
    fit <- fit_location(X, match.arg(score, c("sign", "signrank")), ...)
    if (ncol(X) > 1) attr(fit$center, "shape") <- fit$V
    fit$center
  }
}

# The correct result of SpatialNP's function `name` for the arguments `args`.
compute_spatialnp_reference <- function(name, args) {
  reference_function <- switch(name,
    SCov = build_covariance_function("sign"),
    SSCov = build_covariance_function("symmsign"),
    RCov = build_covariance_function("rank"),
    SRCov = build_covariance_function("signrank"),
    spatial.shape = ,
    signs.shape = build_shape_function("sign"),
    symmsign.shape = build_shape_function("symmsign"),
    rank.shape = build_shape_function("rank"),
    signrank.shape = build_shape_function("signrank"),
    spatial.location = ,
    ae.spatial.median = build_location_function("sign"),
    ae.hl.estimate = build_location_function("signrank"),
    spatial.signs = function(X, ...) compute_standardized_scores(X, "sign", ...),
    spatial.symmsign = function(X, ...) compute_standardized_scores(X, "symmsign", ...),
    spatial.rank = function(X, ...) compute_standardized_scores(X, "rank", ...),
    spatial.signrank = function(X, ...) compute_standardized_scores(X, "signrank", ...),
    mvhuberM = fit_huber,
    sr.loc.test = run_location_test,
    sr.indep.test = run_independence_test,
    sr.sphere.test = run_sphericity_test,
    function(X, ...) fit_symmetrized_scatter(X, name, ...)
  )
  do.call(reference_function, drop_incomplete_rows(name, args))
}
