about: >-
  The paper's model without each of its parts (TAGC-TREA, Table 2). The learning rate is raised, since at the paper's own
  the model stalls below popularity.
data:
  ml-1m: splits/ml-1m
seeds: 5
figures: [recall@10, ndcg@10]
settings: {preset: tagc-paper, train: {learning_rate: 0.03, decoder_learning_rate: 0.03, epochs: 50}}
variants:
  all parts:
  random views: {views.slope: 0}
  no InfoNCE: {loss.contrastive: 0}
  no TA-VAE: {model.latent_dim: 0}
  no task discovery: {model.tasks: 1}
