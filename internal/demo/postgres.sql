CREATE TYPE order_status AS ENUM ('placed', 'paid', 'shipped');

CREATE TABLE customers (
    id      integer PRIMARY KEY,
    name    text NOT NULL,
    country text NOT NULL
);

CREATE TABLE products (
    id    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name  text NOT NULL,
    price numeric(8, 2) NOT NULL,
    tags  text[] NOT NULL
);

CREATE TABLE orders (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    product_id  integer NOT NULL REFERENCES products,
    quantity    integer NOT NULL,
    total       numeric(12, 2) NOT NULL,
    status      order_status NOT NULL,
    placed_at   timestamptz NOT NULL,
    shipped_at  timestamptz
);
CREATE INDEX ON orders (status, id);

INSERT INTO customers
SELECT i, 'Customer ' || i, (ARRAY['BR', 'DE', 'IN', 'JP', 'US'])[1 + i % 5] FROM generate_series(1, 1000) i;

INSERT INTO products (name, price, tags) VALUES
    ('Tide table', 4.50, '{paper}'),
    ('Dry bag', 19.00, '{gear,waterproof}'),
    ('Compass', 32.90, '{gear}'),
    ('Life jacket', 79.00, '{gear,safety}'),
    ('Oar', 124.99, '{boat}');

CREATE FUNCTION place_orders(n integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO orders (customer_id, product_id, quantity, total, status, placed_at)
    SELECT customer, product, quantity, quantity * price, 'placed', now()
    FROM (SELECT ceil(random() * 1000) AS customer, ceil(random() * 5) AS product, 1 + i % 3 AS quantity
          FROM generate_series(1, n) i) wanted
    JOIN products ON id = product
$$;

-- One moment of business: four orders arrive, one is cancelled, and the three oldest of each stage move on.
CREATE FUNCTION trade() RETURNS void LANGUAGE sql AS $$
    UPDATE orders SET status = 'shipped', shipped_at = now()
    WHERE id IN (SELECT id FROM orders WHERE status = 'paid' ORDER BY id LIMIT 3);
    UPDATE orders SET status = 'paid'
    WHERE id IN (SELECT id FROM orders WHERE status = 'placed' ORDER BY id LIMIT 3);
    DELETE FROM orders WHERE id = (SELECT min(id) FROM orders WHERE status = 'placed');
    SELECT place_orders(4);
$$;

-- A month of history to load, and some orders still open.
SELECT place_orders(20000);
UPDATE orders SET status = 'shipped',
    placed_at = now() - interval '1 day' - (20000 - id) * interval '2 minutes',
    shipped_at = now() - (20000 - id) * interval '2 minutes';
SELECT place_orders(40);
ANALYZE;
