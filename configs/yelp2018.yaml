# For LightGCN's split of Yelp 2018: twice the default widths. Add train.refit=true to train on all of its train part.
model:
  dim: 256
  latent_dim: 1024
  tasks: 16
train:
  validate_every: 4
  patience: 4
