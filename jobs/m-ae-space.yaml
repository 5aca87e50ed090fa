# A search space for `tune --method mahalanobis --space jobs/m-ae-space.yaml`.
depth: [1, 2, 3, 4, 5, 7, 10, 15, 20]
hidden_size: [64, 128, 256]
metric_weight: {low: 0.1, high: 10, log: true}
