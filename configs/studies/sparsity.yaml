about: Training on fewer of the interactions (the augmentation study, Figure 3).
data:
  ml-1m: {path: raw/ml-1m, data.min_interactions: 5}
seeds: 5
settings: {preset: two-tower, train.refit: false}
grid:
  data.sparsity: [0.3, 0.5, 0.7, 0.9]
