about: A fifth of the users are held out of training, and reveal 1, 3 or 5 items (TAGC-TREA, section 4.6).
data:
  ml-1m: {path: raw/ml-1m, data.min_rating: 3, data.min_interactions: 5}
seeds: 5
figures: [recall@10 from 1, recall@10 from 5, ndcg@10 from 1, ndcg@10 from 5]
settings: {data.new_user_share: 0.2, train.refit: false}
variants:
  tagc:
  tagc-paper: {preset: tagc-paper}
  tagc-paper, faster: {preset: tagc-paper, train: {learning_rate: 0.03, decoder_learning_rate: 0.03, epochs: 50}}
  two-tower: {preset: two-tower, data.positive_rating: null}
  ncl: {preset: ncl}
  popularity: {preset: popularity}
