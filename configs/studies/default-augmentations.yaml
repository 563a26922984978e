about: Whether an augmentation improves the default model on validation.
data:
  online-retail: splits/online-retail
  amazon-books: splits/amazon-books
  ml-1m: splits/ml-1m
seeds: 5
figures: [valid ndcg@20]
variants:
  none:
  subsampling: {augment.subsample: 0.2}
  behavioural noise: {augment.noise: 0.05}
  feature masking: {augment.mask: 0.1}
