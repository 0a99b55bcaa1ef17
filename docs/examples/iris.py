"""Tests of sphericity, location and independence on Fisher's iris data."""

from sklearn.datasets import load_iris

import spatialnp_py as snp

iris = load_iris(as_frame=True)
flowers, species = iris.data, iris.target_names[iris.target]
sepals, petals = flowers.filter(like="sepal"), flowers.filter(like="petal")

print(snp.sphericity_test(flowers[species == "setosa"]), end="\n\n")
print(snp.location_test(flowers, groups=species), end="\n\n")
print(snp.independence_test(sepals, petals, score="rank"))
