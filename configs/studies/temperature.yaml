about: InfoNCE's temperature (the augmentation study, Figure 2).
data:
  ml-1m: {path: raw/ml-1m, data.min_interactions: 5}
seeds: 5
settings: {preset: two-tower, train.refit: false}
grid:
  loss.contrastive_temperature: [0.1, 0.3, 0.5, 0.7, 1.0]
