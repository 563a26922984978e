# Online Retail (Daqing Chen, UCI Machine Learning Repository, CC BY 4.0), by the TAGC-TREA paper's protocol.
data:
  url: https://archive.ics.uci.edu/static/public/352/online+retail.zip
  where: InvoiceNo not matches ^C  # cancellations
  min_interactions: 5
  split: random
