-- The database of the manual's examples. Load it with: psql "$DATABASE_URL" -f examples/shop.sql
CREATE TABLE users (id integer PRIMARY KEY, email text, phone text, created_at timestamptz NOT NULL);
INSERT INTO users VALUES
  (1, 'one@example.com', '555-0101', '2025-05-30 09:00Z'),
  (2, 'two@example.com', NULL, '2025-05-31 16:30Z');

CREATE TABLE orders (
  id bigint PRIMARY KEY,
  user_id integer,
  total numeric(10, 2),
  tags text[],
  created_at timestamptz NOT NULL
);
CREATE INDEX ON orders (created_at);
INSERT INTO orders VALUES
  (1001, 1, 25.00, '{gift}', '2025-06-01 10:00Z'),
  (1002, 2, 2.50, '{}', '2025-06-01 10:20Z'),
  (1003, 1, 140.75, NULL, '2025-06-02 11:05Z');
