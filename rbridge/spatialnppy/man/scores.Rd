\name{spatial.signs}
\alias{spatial.signs}
\alias{spatial.signrank}
\alias{spatial.rank}
\alias{spatial.symmsign}
\title{Spatial signs and ranks}
\description{
  The directions of the rows from a centre, their signed ranks, their ranks,
  and the directions between all pairs of rows, after whitening by a shape. A
  zero vector has sign zero.
}
\usage{
spatial.signs(X, center = TRUE, shape = TRUE, na.action = na.fail, ...)
spatial.signrank(X, center = TRUE, shape = TRUE, na.action = na.fail, ...)
spatial.rank(X, shape = TRUE, na.action = na.fail, ...)
spatial.symmsign(X, shape = TRUE, na.action = na.fail, ...)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{center}{\code{TRUE} to estimate the centre, \code{FALSE} for the
    origin, or a vector.}
  \item{shape}{\code{TRUE} to estimate the shape, \code{FALSE} for the
    identity, or a matrix.}
  \item{na.action}{a function that is applied to the data, such as
    \code{na.omit}.}
  \item{...}{settings of the iteration, such as \code{eps} and \code{maxiter}.}
}
\value{
  A matrix of scores, with the attribute \code{shape} and, where there is one,
  \code{center}.
}
\seealso{\link{spatialnppy}}
\examples{
X <- as.matrix(swiss[1:3])
head(spatial.rank(X))
}
