to.shape <- function(M, determ = NULL, trace = NULL, first = NULL) {
  if (!is.numeric(M)) stop("M must be numeric")
  if (!is.null(trace)) {
    return(M * trace / sum(diag(M)))
  }
  M / det(M)^(1 / ncol(M))
}

# NaN for duplicate rows, like the real one.
SSCov <- function(X, na.action = na.fail) {
  X <- na.action(X)
  if (ncol(X) == 2) warning("two columns")
  pair <- utils::combn(nrow(X), 2)
  D <- X[pair[1, ], ] - X[pair[2, ], ]
  to.shape(crossprod(D / sqrt(rowSums(D^2))), trace = 1)
}

# Deliberately wrong.
RCov <- function(X, na.action = na.fail) SSCov(X)

SCov <- function(X, location = NULL, na.action = na.fail) repeat Sys.sleep(1)

not.ported <- function(X) X
