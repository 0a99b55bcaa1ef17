\name{spatial.location}
\alias{spatial.location}
\alias{ae.spatial.median}
\alias{ae.hl.estimate}
\title{Spatial median and Hodges-Lehmann estimate}
\description{
  The point about which the spatial signs of the rows, or of their pairwise
  averages, sum to zero. It is affine equivariant when the shape is estimated
  with it.
}
\usage{
spatial.location(X, score = c("sign", "signrank"), init = NULL, shape = TRUE,
  steps = Inf, maxiter = 500, eps = 1e-06, na.action = na.fail)
ae.spatial.median(X, init = NULL, shape = TRUE, steps = Inf, maxiter = 500,
  eps = 1e-06, na.action = na.fail)
ae.hl.estimate(X, init = NULL, shape = TRUE, steps = Inf, maxiter = 500, eps = 1e-06,
  na.action = na.fail)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{score}{the scores to use; the name can be abbreviated.}
  \item{init}{the starting value, or a function that computes it from
    \code{X}.}
  \item{shape}{\code{TRUE} to estimate the shape, \code{FALSE} for the
    identity, or a matrix.}
  \item{steps}{a fixed number of steps to take, or \code{Inf} to iterate until
    convergence.}
  \item{maxiter}{the maximum number of iterations. Reaching it gives a warning.}
  \item{eps}{the tolerance for convergence. It does not depend on the units of
    the data.}
  \item{na.action}{a function that is applied to the data, such as
    \code{na.omit}.}
}
\value{
  A vector, with the attribute \code{shape}.
}
\seealso{\link{spatialnppy}}
\examples{
X <- as.matrix(swiss[1:3])
ae.spatial.median(X)
}
