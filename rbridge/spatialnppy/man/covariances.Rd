\name{SCov}
\alias{SCov}
\alias{SSCov}
\alias{RCov}
\alias{SRCov}
\title{Covariance matrices of scores}
\description{
  The mean outer product of the spatial signs, symmetrised signs, ranks or
  signed ranks, without whitening. The default centre is the spatial median for
  \code{SCov}, and the Hodges-Lehmann estimate for \code{SRCov}.
}
\usage{
SCov(X, location = NULL, na.action = na.fail)
SSCov(X, na.action = na.fail)
RCov(X, na.action = na.fail)
SRCov(X, location = NULL, na.action = na.fail)
}
\arguments{
  \item{X}{a numeric matrix or data frame, with observations in rows.}
  \item{location}{a centre, or a function that computes one from \code{X}.}
  \item{na.action}{a function that is applied to the data, such as
    \code{na.omit}.}
}
\value{
  A matrix.
}
\seealso{\link{spatialnppy}}
\examples{
X <- as.matrix(swiss[1:3])
SSCov(X)
}
