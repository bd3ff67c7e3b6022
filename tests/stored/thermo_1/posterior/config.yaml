method: sample_posterior
potential: b715ca849b40b68332efe0b8ef9fe71a4d6df2fd14737bea0b63dd35389e8535
frozen: []
members: 4
steps: 2000
sampler: sgld
step_size: 0.1
noise:
  forces: 0.3
prior_width: 1.0
batch_atoms: 256
train: 45ab4ac4dacd67a1b818c4ed8357ced80206b65b28749ba9254a56393ee3c89c
seed: 0
