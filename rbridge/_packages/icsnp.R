# Reference implementations of the ICSNP functions that have defects.
# scores.R gives the notation.

get_complete_rows <- function(X) as.matrix(stats::na.omit(as.data.frame(X)))

# Return list(X, g) for rank.ctest or rank.ictest, with mu subtracted from the first group.
get_grouped_data <- function(args) {
  X <- args[[1]]
  g <- args[["g"]]
  if (inherits(X, "formula")) {
    frame <- stats::model.frame(X, na.action = stats::na.omit)
    X <- frame[[1]]
    g <- frame[[2]]
  } else if (isS4(X)) { # a result of ics()
    if (is.null(g)) g <- args[["Y"]]
    X <- X@Scores
    if (!is.null(args$index)) X <- X[args$index]
  } else if (!is.null(args[["Y"]])) {
    samples <- lapply(list(X, args$Y), function(sample) unname(get_complete_rows(sample)))
    X <- do.call(rbind, samples)
    g <- rep(1:2, sapply(samples, nrow))
  }
  X <- get_complete_rows(X)
  if (is.null(g)) g <- numeric(nrow(X))
  g <- factor(g)
  if (!is.null(args[["mu"]])) X <- X - outer(g == levels(g)[1], rep_len(args$mu, ncol(X)))
  list(X = X, g = g)
}

# The sum over groups of t_g' C^-1 t_g / n_g. Here t_g is the group's total of the centered
# indicators of exceeding each column's median, and C is their covariance.
run_median_test <- function(X, g) {
  indicators <- apply(X, 2, function(x) {
    is_above <- x > stats::median(x)
    if (any(is_above)) is_above else x == stats::median(x)
  })
  S <- scale(indicators, scale = FALSE)
  squared_distances <- stats::mahalanobis(rowsum(S, g), FALSE, compute_mean_outer_product(S))
  statistic <- sum(squared_distances / c(table(g)))
  build_chisq_result(statistic, ncol(X) * (nlevels(g) - 1))[c("statistic", "p.value")]
}

# The p-value of |sum of marginal signs|^2 / n, flipping whole rows or single entries.
run_sign_flip_test <- function(X, flip_rows, replication_count) {
  flip_count <- if (flip_rows) nrow(X) else length(X)
  compute_statistic <- function(flips) sum(colSums(flips * sign(X))^2) / nrow(X)
  draw_statistic <- function() compute_statistic(draw_sign_flips(flip_count))
  build_resampled_result(compute_statistic(1), draw_statistic, replication_count)["p.value"]
}

# The two matrices that the arguments index1 and index2 select.
split_columns_by_index <- function(args) {
  columns <- stats::setNames(seq_len(ncol(args$X)), colnames(args$X))
  first <- columns[args$index1]
  second <- if (is.null(args$index2)) columns[-first] else columns[args$index2]
  X <- get_complete_rows(args$X[, c(first, second)])
  list(X[, seq_along(first), drop = FALSE], X[, -seq_along(first), drop = FALSE])
}

# -n log(Wilks' lambda) of the marginal signs about the medians.
run_sign_independence_test <- function(matrices) {
  signs <- lapply(matrices, function(X) sign(sweep(X, 2, apply(X, 2, stats::median))))
  correlations <- stats::cancor(signs[[1]], signs[[2]])$cor
  statistic <- -nrow(signs[[1]]) * sum(log(1 - correlations^2))
  build_chisq_result(statistic, ncol(signs[[1]]) * ncol(signs[[2]]))
}

# Signed-rank scores of the vector x, with unit variance in the limit. Absolute values
# that agree to `digits` significant digits are tied.
compute_marginal_scores <- function(x, score, digits = 10) {
  quantile_levels <- rank(signif(abs(x), digits)) / (length(x) + 1)
  magnitudes <- switch(score,
    sign = 1,
    rank = sqrt(3) * quantile_levels,
    stats::qnorm((1 + quantile_levels) / 2)
  )
  sign(x) * magnitudes
}

# The point about which the scores of x sum to zero. For normal scores, bisect over the
# sorted Walsh averages, where the sum changes, and interpolate between the last two.
estimate_marginal_center <- function(x, score, ...) {
  if (score == "sign") {
    return(stats::median(x))
  }
  averages <- sort(compute_walsh_averages(cbind(x)))
  if (score == "rank") {
    return(stats::median(averages))
  }
  sum_scores <- function(index) {
    residuals <- x - averages[index]
    residuals[abs(residuals) <= CANCELLATION_RTOL * abs(x)] <- 0
    sum(compute_marginal_scores(residuals, score, ...))
  }
  lower <- 1
  upper <- length(averages)
  while (upper - lower > 1) {
    middle <- (lower + upper) %/% 2
    if (sum_scores(middle) <= 0) upper <- middle else lower <- middle
  }
  stats::approx(c(sum_scores(lower), sum_scores(upper)), averages[c(lower, upper)], 0)$y
}

# ind.ictest: |A'B|^2 / n, for the marginal scores A and B of the two matrices' invariant
# coordinates.
run_component_independence_test <- function(args, score, method) {
  test_parameters <- c("X", "index1", "index2", "scores", "method", "n.simu", "na.action")
  ics_arguments <- args[!names(args) %in% test_parameters]
  scores <- lapply(split_columns_by_index(args), function(X) {
    if (ncol(X) > 1) X <- do.call(ICS::ics, c(list(X), ics_arguments))@Scores
    apply(X, 2, function(x) compute_marginal_scores(x - estimate_marginal_center(x, score), score))
  })
  A <- scores[[1]]
  B <- scores[[2]]
  n <- nrow(A)
  compute_statistic <- function(A, B) sum(crossprod(A, B)^2) / n
  if (method == "approximation") {
    return(build_chisq_result(compute_statistic(A, B), ncol(A) * ncol(B)))
  }
  resample_columns <- function(S) apply(S, 2, function(column) sample(column) * draw_sign_flips(n))
  draw_statistic <- function() {
    if (method == "simulation") {
      return(compute_statistic(resample_columns(A), resample_columns(B)))
    }
    compute_statistic(A, B[sample(n), , drop = FALSE])
  }
  replication_count <- if (is.null(args$n.simu)) 1000 else args$n.simu
  build_resampled_result(compute_statistic(A, B), draw_statistic, replication_count)
}
