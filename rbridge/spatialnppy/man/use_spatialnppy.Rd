\name{use_spatialnppy}
\alias{use_spatialnppy}
\title{Redirect all calls of SpatialNP to this package}
\description{
  Makes \code{SpatialNP::f}, \code{library(SpatialNP)} and the packages that import
  SpatialNP, such as MNM, run this package's functions until R exits. Nothing on
  disk changes. The first time that a call meets a known defect of SpatialNP, such as
  duplicate rows, a message says that the result can differ from SpatialNP's.

  Without it, attaching SpatialNP or MNM masks this package, with a warning.
}
\usage{
use_spatialnppy(use = TRUE)
}
\arguments{
  \item{use}{\code{FALSE} restores SpatialNP's own functions.}
}
\value{
  Invisibly, whether it was in use before.
}
\examples{
if (nzchar(system.file(package = "SpatialNP"))) {
  use_spatialnppy()
  print(SpatialNP::sr.indep.test(iris[1:2], iris[3:4], score = "rank"))
  use_spatialnppy(FALSE)
}
}
