"""What a large batch costs in accuracy, at equal epochs."""

import sets

import potfit

# The epochs, and the atoms in a step.
CASES = {"acac": (30, (60, 480)), "Si": (8, (60, 1000))}
SETTINGS = {"model": "equivariant", "vacancy_frames": 0, "max_shapes": 1, "weight_decay": 0}


def main() -> None:
    for name, (epochs, sizes) in CASES.items():
        parts = potfit.read(sets.files(name)[0]).split(0.9, seed=0)
        for atoms in sizes:
            result = potfit.fit(*parts, epochs=epochs, batch_atoms=atoms, verbose=False, **SETTINGS)
            steps, error = (result.history[-1][own] for own in ("step", "valid_forces_rmse"))
            print(f"{name}, {atoms} atoms: {steps} steps, {1000 * error:.1f} meV/Å", flush=True)


if __name__ == "__main__":
    main()
