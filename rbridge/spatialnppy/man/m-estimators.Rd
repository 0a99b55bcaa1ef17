\name{mvhuberM}
\alias{mvhuberM}
\alias{symmhuber}
\alias{symmhuber.inc}
\alias{symm.mvtmle}
\alias{symm.mvtmle.inc}
\title{M-estimators of scatter}
\description{
  Huber's estimate of location and scatter, and scatters of the differences
  between rows with Huber's weights or those of a t distribution. The
  \code{.inc} forms use only some pairs of rows.
}
\usage{
mvhuberM(X, qg = 0.9, fixed.loc = FALSE, location = NULL, init = NULL, steps = Inf,
  eps = 1e-06, maxiter = 100, na.action = na.fail)
symmhuber(X, qg = 0.9, init = NULL, steps = Inf, eps = 1e-06, maxiter = 100,
  na.action = na.fail)
symmhuber.inc(X, qg = 0.9, m = 10, init = NULL, steps = Inf, permute = TRUE,
  eps = 1e-06, maxiter = 100, na.action = na.fail)
symm.mvtmle(X, nu = 1, init = NULL, steps = Inf, eps = 1e-06, maxiter = 100,
  na.action = na.fail)
symm.mvtmle.inc(X, nu = 1, m = 10, init = NULL, steps = Inf, permute = TRUE,
  eps = 1e-06, maxiter = 100, na.action = na.fail)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{qg}{the probability within Huber's cut-off, for normal data.}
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
  \item{nu}{the degrees of freedom of the t distribution.}
}
\value{
  A matrix; for \code{mvhuberM}, a list of \code{location} and \code{scatter}.
}
\seealso{\link{spatialnppy}}
\examples{
X <- as.matrix(swiss[1:3])
mvhuberM(X)
}
