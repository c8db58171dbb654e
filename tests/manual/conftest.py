import jax
import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True, scope="package")
def quick_compilation():
    """These runs are tiny, so compiling is most of their cost. No other test may inherit the unoptimised code."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Run in an empty folder, and leave no figure or precision setting behind for the next test."""
    monkeypatch.chdir(tmp_path)
    x64 = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", x64)
    plt.close("all")
