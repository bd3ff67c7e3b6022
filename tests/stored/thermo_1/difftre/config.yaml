method: difftre
potential: b715ca849b40b68332efe0b8ef9fe71a4d6df2fd14737bea0b63dd35389e8535
states:
- start: c21c7ad36666b9e0c0f06f973dbc3012a5bc1f1e3efb9423cd50cbff60fa6883
  temperature: 300.0
  pressure: null
  timestep: 2.0
  friction: 20
  chains: 32
  frames: 320
  interval: 40
  equilibration: 400
targets:
  average:
    kind: Average
    tolerance: 1.0
    loss: mse_loss
    name: average
    function: bond_length
    value: 2.2
updates: 10
optimizer: adam
learning_rate: 0.1
frozen: []
resample_below: 0.9
force_data: 45ab4ac4dacd67a1b818c4ed8357ced80206b65b28749ba9254a56393ee3c89c
force_steps: 20
force_learning_rate: 0.001
seed: 0
