# Reference implementations of the ICS functions that have defects.

# A smaller squared Mahalanobis distance is rounding error.
ZERO_SQUARED_DISTANCE <- 1e-24

# covAxis: p times the mean of r r' / (r' C^-1 r), for residuals r from the mean and their
# covariance C. A row at the mean contributes zero.
compute_axis_scatter <- function(X) {
  residuals <- scale(X, scale = FALSE)
  squared_distances <- stats::mahalanobis(residuals, FALSE, stats::cov(X))
  is_nonzero <- squared_distances > ZERO_SQUARED_DISTANCE
  crossprod(residuals[is_nonzero, ] / sqrt(squared_distances[is_nonzero])) * ncol(X) / nrow(X)
}

# The slots of an ics2 fit, with each component's sign chosen to make its skewness,
# UnMix (T2 - T1), positive.
orient_by_skewness <- function(fit) {
  skewness <- c(fit@UnMix %*% (fit@T2 - fit@T1))
  scores <- sweep(as.matrix(fit@Scores), 2, sign(skewness), "*")
  list(gSkew = abs(skewness), UnMix = fit@UnMix * sign(skewness), Scores = as.data.frame(scores))
}

# Passes symbols, because ics() labels each scatter with its expression.
call_ics_function <- function(function_name, arguments) {
  symbols <- sapply(names(arguments), as.name, simplify = FALSE)
  do.call(getExportedValue("ICS", function_name), symbols, envir = list2env(arguments))
}

# Return list(A, root), where X A has orthogonal columns of equal length, root is A^-1, and
# neither is computed from a cross product. X is not centered, so the origin stays fixed.
compute_whitening <- function(X) {
  root <- qr.R(qr(scale(X, scale = FALSE), tol = 0)) / sqrt(nrow(X) - 1)
  list(A = backsolve(root, diag(ncol(X))), root = root)
}

# An affine equivariant function of ICS, evaluated on the whitened data X A and mapped back.
compute_from_whitened_data <- function(function_name, arguments) {
  X <- get_complete_rows(arguments$X)
  whitening <- compute_whitening(X)
  A <- whitening$A
  restore_location <- function(location) c(location %*% whitening$root)
  restore_scatter <- function(V) t(whitening$root) %*% V %*% whitening$root
  restore_unmixing <- function(W, has_unit_rows) {
    W <- W %*% t(A)
    if (!has_unit_rows) {
      return(W)
    }
    largest_entries <- W[cbind(seq_len(nrow(W)), max.col(abs(W), "first"))]
    W * sign(largest_entries) / compute_row_norms(W)
  }
  arguments$X <- X %*% A
  if (is.numeric(arguments[["location"]])) arguments$location <- c(arguments$location %*% A)
  for (name in c("S1", "S2")) {
    if (is.matrix(arguments[[name]])) arguments[[name]] <- t(A) %*% arguments[[name]] %*% A
  }
  fit <- call_ics_function(function_name, arguments)

  if (function_name == "ICS") {
    W <- restore_unmixing(fit$W, fit$fix_signs == "W")
    row_factors <- rowSums(W * restore_unmixing(fit$W, FALSE)) / rowSums(restore_unmixing(fit$W, FALSE)^2)
    fit$scores <- sweep(fit$scores, 2, row_factors, "*")
    fit$W <- W
    return(Filter(is.numeric, fit))
  }
  if (function_name == "ics") {
    W <- restore_unmixing(fit@UnMix, fit@StandardizeB == "B")
    return(list(
      gKurt = fit@gKurt, UnMix = W, Scores = as.data.frame(X %*% t(W)),
      S1 = restore_scatter(fit@S1), S2 = restore_scatter(fit@S2), StandardizegKurt = fit@StandardizegKurt
    ))
  }
  if (function_name == "ics2") {
    fields <- orient_by_skewness(fit)
    fields$UnMix <- restore_unmixing(fields$UnMix, has_unit_rows = FALSE)
    return(c(fields, list(
      gKurt = fit@gKurt, S1 = restore_scatter(fit@S1), S2 = restore_scatter(fit@S2),
      T1 = restore_location(fit@T1), T2 = restore_location(fit@T2), StandardizegKurt = fit@StandardizegKurt
    )))
  }
  if (function_name == "mvnorm.kur.test" && startsWith("integration", c(arguments$method, "i")[[1]])) {
    fit$p.value <- integrate_kurtosis_pvalue(fit)
  }
  if (inherits(fit, "htest")) {
    return(Filter(is.numeric, fit))
  }
  if (is.matrix(fit)) restore_scatter(fit) else restore_location(fit)
}

# The numeric fields of ICS() or ics(), with a tight tolerance for `iterative_scatters`,
# which holds "S1", "S2" or both.
fit_converged_coordinates <- function(function_name, arguments, iterative_scatters) {
  suffix <- if (function_name == "ICS") "_args" else "args"
  for (name in paste0(iterative_scatters, suffix)) {
    arguments[[name]] <- utils::modifyList(as.list(arguments[[name]]), list(eps = 1e-10, maxiter = 1e4))
  }
  fit <- call_ics_function(function_name, arguments)
  if (isS4(fit)) {
    return(attributes(fit)[c("gKurt", "UnMix", "S1", "S2", "Scores")])
  }
  Filter(is.numeric, fit)
}

# P(w1 A + w2 B > x) for independent chi-squared A and B, by conditioning on A.
compute_weighted_chisq_tail <- function(x, w1, df1, w2, df2) {
  integrand <- function(a) {
    stats::dchisq(a, df1) * stats::pchisq((x - w1 * a) / w2, df2, lower.tail = FALSE)
  }
  stats::integrate(integrand, 0, x / w1, rel.tol = 1e-10)$value +
    stats::pchisq(x / w1, df1, lower.tail = FALSE)
}

# The p-value of a result of mvnorm.kur.test, whose parameters are w1, df1, w2 and df2.
integrate_kurtosis_pvalue <- function(test) {
  do.call(compute_weighted_chisq_tail, as.list(unname(c(test$statistic, test$parameter))))
}
