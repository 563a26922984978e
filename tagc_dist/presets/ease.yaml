# EASE (Steck 2019), a linear item-to-item model. Validation chooses its penalty.
model:
  form: ease
