about: >-
  Each augmentation alone, and their fusion (the augmentation study, Table 1). Shuffling needs timestamps, and so this runs
  on ml-latest-small.
data:
  ml-latest-small: {path: raw/ml-latest-small, data.min_interactions: 5, data.split: random}
seeds: 5
settings:
  preset: two-tower
  model.recency: 0.25
  augment: {subsample: 0}
  train: {refit: false, batch_size: 128}
variants:
  none:
  subsampling: {augment.subsample: 0.3}
  behavioural noise: {augment.noise: 0.05}
  feature masking: {augment.mask: 0.1}
  sequence shuffling: {augment.shuffle: 0.5}
  fusion: {augment: {subsample: 0.3, noise: 0.05, mask: 0.1, shuffle: 0.5}}
