\name{sr.loc.test}
\alias{sr.loc.test}
\alias{sr.indep.test}
\alias{sr.sphere.test}
\title{Spatial sign and rank tests}
\description{
  Tests of location in one or more samples, of independence between two blocks
  of columns, and of sphericity. The sign test of sphericity takes its signs
  about the origin, so centre the data first.
}
\usage{
sr.loc.test(X, Y = NULL, g = NULL, score = c("sign", "rank"), nullvalue = NULL,
  cond = FALSE, cond.n = 1000, na.action = na.fail, ...)
sr.indep.test(X, Y = NULL, g = NULL, score = c("sign", "symmsign", "rank"),
  regexp = FALSE, cond = FALSE, cond.n = 1000, na.action = na.fail)
sr.sphere.test(X, score = c("sign", "symmsign"), shape = NULL,
  na.action = na.fail)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{Y}{a second sample or, for independence, a second block of columns.}
  \item{g}{for location, a factor of groups. For independence, the first
    block's columns: their indices, their names, a pattern, or a factor with
    two levels.}
  \item{score}{the scores to use; the name can be abbreviated.}
  \item{nullvalue}{the location, or the difference of two locations, under the
    null hypothesis.}
  \item{cond}{whether to find the p-value by sign changes or permutations.
    \code{set.seed} makes it repeatable.}
  \item{cond.n}{the number of these.}
  \item{na.action}{a function that is applied to the data, such as
    \code{na.omit}.}
  \item{...}{settings of the iteration, such as \code{eps} and \code{maxiter}.}
  \item{regexp}{whether \code{g} is a regular expression.}
  \item{shape}{the shape under the null hypothesis; the identity by default.}
}
\value{
  An object of class \code{htest}.
}
\seealso{\link{spatialnppy}}
\examples{
sr.loc.test(iris[1:4], g = iris$Species, score = "rank")
sr.indep.test(iris[1:2], iris[3:4], score = "rank")
}
