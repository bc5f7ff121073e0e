# Start the same command on each machine, with its own --machine_rank and the first one's --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # GPUs on all machines together
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # encoder.precision decides
