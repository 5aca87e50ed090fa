# All of MNIST at the first paper's sizes, with every one of its 360,977,374 pairs streamed.
#
#   ray job submit --working-dir . --runtime-env cluster/runtime-env.yaml -- \
#     python jobs/fit.py /shared/mnist.npz --config jobs/mnist.yaml --out /shared/runs/mnist
hidden_sizes: [512]
latent_size: 256
image_shape: null
pairing: stream
