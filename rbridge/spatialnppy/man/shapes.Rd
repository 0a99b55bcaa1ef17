\name{spatial.shape}
\alias{spatial.shape}
\alias{signs.shape}
\alias{signrank.shape}
\alias{symmsign.shape}
\alias{symmsign.shape.inc}
\alias{rank.shape}
\alias{to.shape}
\title{Shape matrices}
\description{
  The matrix that makes the covariance of the whitened scores spherical. Signs
  give Tyler's shape, and symmetrised signs give Duembgen's. The \code{.inc}
  form uses only some pairs of rows. \code{to.shape} rescales a matrix.
}
\usage{
spatial.shape(X, score = c("sign", "symmsign", "rank", "signrank"),
  fixed.loc = FALSE, location = NULL, init = NULL, steps = Inf, eps = 1e-06,
  maxiter = 100, na.action = na.fail)
signs.shape(X, fixed.loc = FALSE, location = NULL, init = NULL, steps = Inf,
  eps = 1e-06, maxiter = 100, na.action = na.fail)
signrank.shape(X, fixed.loc = FALSE, location = NULL, init = NULL, steps = Inf,
  eps = 1e-06, maxiter = 100, na.action = na.fail)
symmsign.shape(X, init = NULL, steps = Inf, eps = 1e-06, maxiter = 100,
  na.action = na.fail)
symmsign.shape.inc(X, m = 10, init = NULL, steps = Inf, permute = TRUE, eps = 1e-06,
  maxiter = 100, na.action = na.fail)
rank.shape(X, init = NULL, steps = Inf, eps = 1e-06, maxiter = 100,
  na.action = na.fail)
to.shape(M, determ = NULL, trace = NULL, first = NULL)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{score}{the scores to use; the name can be abbreviated.}
  \item{fixed.loc}{whether \code{location} is the centre, and not only its
    starting value.}
  \item{location}{a centre, or a function that computes one from \code{X}.}
  \item{init}{the starting value, or a function that computes it from
    \code{X}.}
  \item{steps}{a fixed number of steps to take, or \code{Inf} to iterate until
    convergence.}
  \item{eps}{the tolerance for convergence. It does not depend on the units of
    the data.}
  \item{maxiter}{the maximum number of iterations. Reaching it gives a warning.}
  \item{na.action}{a function that is applied to the data, such as
    \code{na.omit}.}
  \item{m}{the greatest distance between the positions of two rows that are
    paired.}
  \item{permute}{whether to shuffle the rows before pairing them.}
  \item{M}{a square matrix.}
  \item{determ}{the determinant to scale to.}
  \item{trace}{the trace to scale to, if \code{determ} is not given.}
  \item{first}{the top left entry to scale to, if neither of the others is
    given. By default the determinant is one.}
}
\value{
  A matrix. An estimate has determinant one and, for signs and signed ranks,
  the attribute \code{location}.
}
\seealso{\link{spatialnppy}}
\examples{
X <- as.matrix(swiss[1:3])
to.shape(rank.shape(X), trace = 3)
}
