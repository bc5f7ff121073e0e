# accelerate launch --config_file train/one-machine.yaml -m agentir run configs/gpu.yaml ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8  # one for each GPU
mixed_precision: "no"  # encoder.precision decides
