"""Gradient throughput against MJX on a GPU.

python -m benchmarks.gpu [scene ...]
"""

import sys

import jax

from benchmarks import method


def rate(engine: str, scene: str, worlds: int) -> str:
    """MJX may not fit in memory with the whole rollout, so it then takes a shorter one."""
    for steps in (method.STEPS, 10):
        try:
            found = method.measure(engine, method.model(scene), worlds, gradient=True, steps=steps)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            continue
        shorter = "" if steps == method.STEPS else f" ({steps} steps)"
        return f"{found['rate'] / 1e6:.3g} M{shorter}"
    return "out of memory"


if __name__ == "__main__":
    print(f"{jax.devices('gpu')[0].device_kind}, JAX {jax.__version__}: world-steps per second\n")
    print("| Scene | Worlds | Forcetrack | MJX |\n|---|---|---|---|")
    for scene in sys.argv[1:] or ["ball", "cube", "hopper", "ant", "humanoid"]:
        for worlds in (4096, 65536):
            print(
                f"| {scene} | {worlds} | {rate('forcetrack', scene, worlds)} | {rate('mjx', scene, worlds)} |",
                flush=True,
            )
