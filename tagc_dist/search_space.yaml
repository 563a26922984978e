# What `tagc tune` searches unless it is given tune.space. `times` is relative to the default for the data at hand.
train.learning_rate: {times: 3}
train.decoder_learning_rate: {times: 2.5}
model.latent_dim: {times: 2}
model.latent_noise: {low: 0.0, high: 1.0}
views.keep: {low: 0.5, high: 0.95}
loss.ranking_temperature: {times: 1.6}
loss.kl: {times: 5}
