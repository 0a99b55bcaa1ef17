"""Time each feature beside SpatialNP, and beside the fastest of the other packages."""

import math
import sys
from functools import cache

from parity.bench.features import (
    DIFFICULT_DATA_CALLS,
    PYTHON_PEERS,
    Feature,
    list_other_features,
    list_spatialnp_features,
)
from parity.bench.inputs import RunOptions, Setting, build_namespace, convert_to_frames
from parity.bench.results import Comparison
from parity.bench.timing import (
    RTiming,
    limit_to_one_thread,
    time_python_expression,
    time_r_expression,
)
from parity.cases._data import Inputs

# In seconds. The long timeout is for the times behind the README's figures.
_LONG_R_TIMEOUT = 20.0
_SHORT_R_TIMEOUT = 1.5


@cache
def _import_python_peers() -> dict[str, object]:
    from icspylab import ICS, tM
    from pyriemann.geometry.covariance import covariance_mest
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale
    from statsmodels.robust.covariance import cov_tyler, cov_tyler_regularized
    from statsmodels.stats.multivariate import test_mvmean

    peers = (
        ICS,
        tM,
        covariance_mest,
        PCA,
        scale,
        cov_tyler,
        cov_tyler_regularized,
        test_mvmean,
    )
    return {peer.__name__: peer for peer in peers}


def _time_reference(reference: str, inputs: Inputs, timeout: float) -> RTiming:
    """Time `reference`, which has the form "package::call"."""
    package, call = reference.split("::")
    if package in PYTHON_PEERS:
        return RTiming(time_python_expression(call, _import_python_peers() | inputs))
    return time_r_expression(call, package, inputs, timeout)


def _compare_with_fastest(
    call: str,
    references: tuple[str, ...],
    setting: Setting,
    inputs: Inputs,
    timeout: float = _SHORT_R_TIMEOUT,
) -> Comparison:
    # First, because waiting for R leaves this process's caches cold.
    main_seconds = time_python_expression(call, build_namespace(inputs))
    timings = {name: _time_reference(name, inputs, timeout) for name in references}
    successful = [name for name in references if not math.isnan(timings[name].seconds)]
    fastest = min(successful, key=timings.__getitem__, default=references[0])
    package, reference_call = fastest.split("::")
    comparison = Comparison(
        call,
        setting.name,
        setting.n,
        setting.p,
        package,
        reference_call,
        *timings[fastest],
        main_seconds,
    )
    print(
        f"{setting.name:15} {1e3 * comparison.main_seconds:9.3f} ms, "
        f"{'over' if comparison.reference_timed_out else '':4} "
        f"{comparison.speedup:7.1f} times {package:11} {call}",
        file=sys.stderr,
    )
    return comparison


def _compare_interfaces(
    feature: Feature, setting: Setting, inputs: Inputs
) -> Comparison:
    references = (f"SpatialNP::{feature.r_call}",)
    call = feature.main_call
    comparison = _compare_with_fastest(
        call, references, setting, inputs, _LONG_R_TIMEOUT
    )
    namespace = build_namespace(inputs)
    default_seconds = comparison.main_seconds
    if feature.default_call:
        default_seconds = time_python_expression(feature.default_call, namespace)
    with limit_to_one_thread():
        one_thread_seconds = time_python_expression(call, namespace)
    return comparison._replace(
        default_seconds=default_seconds,
        one_thread_seconds=one_thread_seconds,
        frame_seconds=time_python_expression(
            call, namespace | convert_to_frames(inputs)
        ),
        compat_seconds=time_python_expression(feature.compat_call, namespace),
    )


def _filter_features(features: list[Feature], options: RunOptions) -> list[Feature]:
    return [
        feature
        for feature in features
        if options.call_filter in feature.main_call + feature.r_call
    ]


def compare_with_spatialnp(options: RunOptions, setting_name: str) -> list[Comparison]:
    """Time SpatialNP's features through each of this package's interfaces."""
    setting = options.build_setting(setting_name)
    inputs = options.draw_inputs(setting)
    return [
        _compare_interfaces(feature, setting, inputs)
        for feature in _filter_features(list_spatialnp_features(), options)
        if setting_name == "small" or not feature.is_cubic_in_r
    ]


def compare_with_peers(options: RunOptions) -> list[Comparison]:
    """Time the features that other packages have, on the small and large inputs."""
    features = list_spatialnp_features() + list_other_features()
    return [
        _compare_with_fastest(
            feature.main_call, feature.peers, setting, options.draw_inputs(setting)
        )
        for setting in map(options.build_setting, ("small", "large"))
        for feature in _filter_features(features, options)
        if feature.peers
    ]


def compare_on_difficult_data(options: RunOptions) -> list[Comparison]:
    """Time one call per kernel on tied, ill-conditioned and many-column data."""
    setting_names = ("tied", "ill-conditioned", "many columns")
    return [
        _compare_with_fastest(
            feature.main_call,
            (f"SpatialNP::{feature.r_call}",),
            setting,
            options.draw_inputs(setting),
        )
        for setting in map(options.build_setting, setting_names)
        for feature in list_spatialnp_features()
        if feature.r_call in DIFFICULT_DATA_CALLS
    ]
