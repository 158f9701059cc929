output-dir: archive
exclude: [audit_*]
tables:
  orders:
    partition-by: month
    column-type: { total: 'DECIMAL(12,2)' }
  public.users:
    drop-column: [phone]
