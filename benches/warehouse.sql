-- One batch of examples/warehouse/warehouse.yaml, in DuckDB's SQL. warehouse.py fills in $batch, and makes the tables old_* of
-- what the earlier batches have written.

create macro batch_file(name, types) as table
from read_csv('input/batch$batch/' || name || '.txt', delim = '|', header = true, auto_detect = false, columns = types);

-- Dimensions

create table dim_customer as
with versions as (
    select * exclude (valid_to) from old_customer
    union all by name
    select (select count(*) from old_customer) + row_number() over (order by changed_at) as customer_key,
        * rename (changed_at as valid_from)
    from batch_file('customers', {changed_at: 'timestamp', customer_id: 'bigint', name: 'text', email: 'text', city: 'text',
        tier: 'bigint', status: 'text'})
)
select customer_key, customer_id,
    last_value(name ignore nulls) over w as name, last_value(email ignore nulls) over w as email,
    last_value(city ignore nulls) over w as city, last_value(tier ignore nulls) over w as tier,
    last_value(status ignore nulls) over w as status, valid_from, lead(valid_from) over w as valid_to
from versions window w as (partition by customer_id order by valid_from);

create table dim_security as
with versions as (
    select * exclude (valid_to) from old_security
    union all by name
    select (select count(*) from old_security) + row_number() over (order by changed_on, symbol) as security_key,
        * rename (changed_on as valid_from)
    from batch_file('securities', {changed_on: 'date', symbol: 'text', name: 'text', exchange: 'text', dividend: 'decimal(10,2)'})
)
select security_key, symbol,
    last_value(name ignore nulls) over w as name, last_value(exchange ignore nulls) over w as exchange,
    last_value(dividend ignore nulls) over w as dividend, valid_from, lead(valid_from) over w as valid_to
from versions window w as (partition by symbol order by valid_from);

create table dim_account as
with own as materialized (
    select * rename (changed_at as valid_from)
    from batch_file('accounts', {changed_at: 'timestamp', account_id: 'bigint', customer_id: 'bigint', description: 'text',
        tax_status: 'bigint', status: 'text'})
), openings as (
    select account_id, customer_id, valid_from from old_account where valid_to is null
    union all
    select account_id, customer_id, valid_from from own where customer_id is not null
), by_owner as (
    select o.account_id, c.valid_from
    from dim_customer c join openings o on o.customer_id = c.customer_id and o.valid_from < c.valid_from
    where c.customer_key > (select count(*) from old_customer)
), versions as (
    select * exclude (customer_key, valid_to) from old_account
    union all by name
    select (select count(*) from old_account) + row_number() over (order by valid_from, account_id) as account_key, *
    from own full join by_owner using (account_id, valid_from)
), filled as (
    select account_key, account_id, last_value(customer_id ignore nulls) over w as customer_id,
        last_value(description ignore nulls) over w as description, last_value(tax_status ignore nulls) over w as tax_status,
        last_value(status ignore nulls) over w as status, valid_from, lead(valid_from) over w as valid_to
    from versions window w as (partition by account_id order by valid_from)
)
select account_key, account_id, a.customer_id, customer_key, description, tax_status, a.status, a.valid_from, a.valid_to
from filled a asof join dim_customer c on c.customer_id = a.customer_id and c.valid_from <= a.valid_from;

-- Facts

copy (
    select trade_id, traded_at, account_key, customer_key, security_key, side, quantity, price, fee
    from batch_file('trades', {trade_id: 'bigint', traded_at: 'timestamp', account_id: 'bigint', symbol: 'text', side: 'text',
        quantity: 'bigint', price: 'decimal(10,2)', fee: 'decimal(10,2)'}) t
    asof join dim_account a on a.account_id = t.account_id and a.valid_from <= traded_at
    asof join dim_security s on s.symbol = t.symbol and s.valid_from <= traded_at::date
) to 'out/fact_trade/batch$batch.parquet';

copy (
    with days as (
        select account_id, posted_at::date as day, max(posted_at) as posted_at, sum(amount) as amount
        from batch_file('cash', {posted_at: 'timestamp', account_id: 'bigint', amount: 'decimal(12,2)'}) group by all
    ), carried as (
        select account_id, arg_max(balance, day) as balance from old_cash_balance join dim_account using (account_key) group by all
    )
    select day, account_key, customer_key,
        coalesce(c.balance, 0) + sum(amount) over (partition by d.account_id order by day rows unbounded preceding) as balance
    from days d
    asof join dim_account a on a.account_id = d.account_id and a.valid_from <= posted_at
    left join carried c on c.account_id = d.account_id
) to 'out/fact_cash_balance/batch$batch.parquet';

create table prices as
from batch_file('prices', {day: 'date', symbol: 'text', close: 'decimal(10,2)', high: 'decimal(10,2)', low: 'decimal(10,2)',
    volume: 'bigint'});

copy (
    with recent as (
        from prices
        union all by name
        select day, symbol, high, low from old_market join dim_security using (security_key)
        where day > (select min(day) from prices) - 364
    ), extremes as (
        -- A price and its day are packed into one number, which breaks ties and is faster than `arg_max`.
        select *,
            max((high * 100)::bigint * 100000 + (date '2200-01-01' - day)) over w as highest,
            min((low * 100)::bigint * 100000 + (day - date '1970-01-01')) over w as lowest
        from recent window w as (partition by symbol order by day range interval 363 days preceding)
    )
    select day, security_key, close, high, low, volume, dividend::double / close::double as dividend_yield,
        (highest // 100000 * 0.01)::decimal(10, 2) as year_high, date '2200-01-01' - (highest % 100000)::int as year_high_day,
        (lowest // 100000 * 0.01)::decimal(10, 2) as year_low, date '1970-01-01' + (lowest % 100000)::int as year_low_day
    from extremes e asof join dim_security s on s.symbol = e.symbol and s.valid_from <= day
    where close is not null
) to 'out/fact_market/batch$batch.parquet';

copy dim_customer to 'out/dim_customer.parquet';
copy dim_security to 'out/dim_security.parquet';
copy dim_account to 'out/dim_account.parquet';
