# The table of public names. __init__.py reads it, and loads each on first use.
from . import compat as compat
from . import plot as plot
from . import simulate as simulate
from ._errors import ConvergenceWarning as ConvergenceWarning
from ._errors import NoSolutionError as NoSolutionError
from .estimates.covariance import score_covariance as score_covariance
from .estimates.covariance import to_shape as to_shape
from .estimates.eigenvalues import denoise_eigenvalues as denoise_eigenvalues
from .estimates.eigenvalues import from_sign_eigenvalues as from_sign_eigenvalues
from .estimates.eigenvalues import to_sign_eigenvalues as to_sign_eigenvalues
from .estimates.location import spatial_location as spatial_location
from .estimates.pdc import pdc_covariance as pdc_covariance
from .estimates.regularized import RegularizedEstimate as RegularizedEstimate
from .estimates.regularized import regularized_tyler as regularized_tyler
from .estimates.result import Estimate as Estimate
from .estimates.scatter import huber_scatter as huber_scatter
from .estimates.scatter import spatial_shape as spatial_shape
from .estimates.scatter import symmetrized_scatter as symmetrized_scatter
from .estimates.scatter import t_scatter as t_scatter
from .estimates.scores import Scores as Scores
from .estimates.scores import signed_ranks as signed_ranks
from .estimates.scores import spatial_ranks as spatial_ranks
from .estimates.scores import spatial_signs as spatial_signs
from .estimates.scores import symmetrized_signs as symmetrized_signs
from .inference.coefficients import ContrastResult as ContrastResult
from .inference.coefficients import RegressionSummary as RegressionSummary
from .inference.independence import independence_test as independence_test
from .inference.location import LocationTestResult as LocationTestResult
from .inference.location import location_test as location_test
from .inference.normality import normality_test as normality_test
from .inference.posthoc import posthoc_test as posthoc_test
from .inference.power import PowerAnalysis as PowerAnalysis
from .inference.power import location_power as location_power
from .inference.power import location_sample_size as location_sample_size
from .inference.regions import LocationEstimate as LocationEstimate
from .inference.regions import group_locations as group_locations
from .inference.regions import location_estimate as location_estimate
from .inference.result import HypothesisResult as HypothesisResult
from .inference.scatter import ScatterTestResult as ScatterTestResult
from .inference.scatter import scatter_test as scatter_test
from .inference.sphericity import SphericityResult as SphericityResult
from .inference.sphericity import sphericity_test as sphericity_test
from .models.cca import SpatialCCA as SpatialCCA
from .models.discriminant import (
    SpatialDiscriminantAnalysis as SpatialDiscriminantAnalysis,
)
from .models.ics import ICS as ICS
from .models.ics import CloseKurtosesWarning as CloseKurtosesWarning
from .models.outlier_detector import SpatialOutlierDetector as SpatialOutlierDetector
from .models.outliers import OutlierDiagnostics as OutlierDiagnostics
from .models.pairwise_pca import PairwiseDifferencePCA as PairwiseDifferencePCA
from .models.regression import SpatialRegression as SpatialRegression
from .models.spatial_covariance import SpatialCovariance as SpatialCovariance
from .models.spherical_pca import SphericalPCA as SphericalPCA

__version__: str
