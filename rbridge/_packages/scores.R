# Spatial signs and ranks from their definitions (Oja 2010), in base R.
#
# The R files in this directory compute reference values where an R package has a
# defect, so they share no code with those packages or with spatialnp_py. A zero vector
# has sign zero, and no stopping rule depends on the units of the data.
#
# Notation: X is n x p with observations in rows, V is a p x p shape matrix, W is its
# inverse square root, and S is a matrix of scores.

# A difference below this fraction of its operands is rounding error.
CANCELLATION_RTOL <- 1e-14

compute_row_norms <- function(Z) sqrt(rowSums(Z^2))
compute_mean_squared_norm <- function(S) mean(rowSums(S^2))
compute_mean_outer_product <- function(S) crossprod(S) / nrow(S)
normalize_determinant <- function(V) V / exp(2 * mean(log(diag(chol(V)))))
is_zero_row <- function(Z) rowSums(Z != 0) == 0

# z / |z| for each row z, and zero for a zero row.
compute_signs <- function(Z) {
  norms <- compute_row_norms(Z)
  Z / ifelse(norms > 0, norms, 1)
}

# x - point for each row x. A row that differs only by rounding error becomes zero.
subtract_point <- function(X, point) {
  point <- rep(point, each = nrow(X))
  residuals <- X - point
  exceeds_rounding <- abs(residuals) > CANCELLATION_RTOL * (abs(X) + abs(point))
  residuals[which(rowSums(exceeds_rounding) == 0), ] <- 0
  residuals
}

# The symmetric W = V^(-1/2). Starting from the Cholesky factor keeps it accurate when
# the columns' scales differ greatly.
compute_inverse_root <- function(V) {
  cholesky <- chol(V)
  decomposition <- svd(cholesky)
  backsolve(cholesky, decomposition$u %*% t(decomposition$v))
}

# The argument `shape` if it is a matrix, and otherwise the identity.
get_fixed_shape <- function(shape, X) {
  if (is.numeric(shape)) as.matrix(shape) else diag(ncol(X))
}

# The matrix whose row i is f(X[i, ]).
map_rows <- function(X, f) {
  do.call(rbind, lapply(seq_len(nrow(X)), function(i) f(X[i, ])))
}

# The indices i < j <= i + max_lag, in two columns, in the order (1, 2), (1, 3), ...
list_index_pairs <- function(n, max_lag = n) {
  partner_counts <- pmin(n - seq_len(n), max_lag)
  first <- rep(seq_len(n), partner_counts)
  cbind(first, first + sequence(partner_counts))
}

# x_i - x_j for i < j <= i + max_lag.
compute_pair_differences <- function(X, max_lag = nrow(X)) {
  pairs <- list_index_pairs(nrow(X), max_lag)
  X[pairs[, 1], , drop = FALSE] - X[pairs[, 2], , drop = FALSE]
}

# The n rows, followed by (x_i + x_j) / 2 for i < j.
compute_walsh_averages <- function(X) {
  pairs <- list_index_pairs(nrow(X))
  rbind(X, (X[pairs[, 1], , drop = FALSE] + X[pairs[, 2], , drop = FALSE]) / 2)
}

# With U(z) the sign of W z, and m the center:
#   sign      U(x_i - m)
#   symmsign  U(x_i - x_j) for i < j
#   rank      mean over j of U(x_i - x_j)
#   signrank  mean over j of (U(x_i - x_j) + U(x_i + x_j - 2 m)) / 2
compute_scores <- function(X, score, center = numeric(ncol(X)), V = diag(ncol(X))) {
  W <- compute_inverse_root(V)
  compute_mean_sign <- function(Z) colMeans(compute_signs(Z %*% W))
  compute_rank <- function(x) -compute_mean_sign(subtract_point(X, x))
  compute_signed_rank <- function(x) {
    centered_averages <- subtract_point((X + rep(x, each = nrow(X))) / 2, center)
    (compute_mean_sign(centered_averages) + compute_rank(x)) / 2
  }
  switch(score,
    sign = compute_signs(subtract_point(X, center) %*% W),
    symmsign = compute_signs(compute_pair_differences(X) %*% W),
    rank = map_rows(X, compute_rank),
    signrank = map_rows(X, compute_signed_rank)
  )
}
