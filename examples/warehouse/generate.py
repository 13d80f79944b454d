#!/usr/bin/env python3
"""Writes a brokerage's exports: two years of history, and then two weekly batches. A seed always gives the same files."""

import argparse
import random
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

FIRST_DAY = date(2022, 1, 3)
# Trading days in each batch.
BATCH_DAYS = [520, 5, 5]
# Rows of the historical load at scale 1. With a price for each security and day, they come to five million.
CUSTOMER_CHANGES = 80_000
ACCOUNT_CHANGES = 120_000
SECURITY_CHANGES = 8_000
SECURITIES = 4_400
TRADES = 1_300_000

HEADERS = {
    "batch": "batch|last_day",
    "customers": "changed_at|customer_id|name|email|city|tier|status",
    "accounts": "changed_at|account_id|customer_id|description|tax_status|status",
    "securities": "changed_on|symbol|name|exchange|dividend",
    "trades": "trade_id|traded_at|account_id|symbol|side|quantity|price|fee",
    "cash": "posted_at|account_id|amount",
    "prices": "day|symbol|close|high|low|volume",
}
FIRST_NAMES = ["Ana", "Bo", "Chloé", "Dev", "Emeka", "Farah", "Gus", "Hana", "Ivan", "Jun", "Kiri", "Luis"]
LAST_NAMES = ["Okafor", "Reyes", "Novak", "Tanaka", "Singh", "Berg", "Moreau", "Walsh", "Haddad", "Costa"]
CITIES = ["York", "Leeds", "Hull", "Oslo", "Lyon", "Porto", "Graz", "Cork", "Turku", "Gdańsk"]
PURPOSES = ["Savings", "Pension", "College fund", "Trading", "Trust"]
EXCHANGES = ["NYSE", "NASDAQ", "AMEX", "PCX"]

# The name of a file, and one of its lines.
Line = tuple[str, str]


def money(cents: int) -> str:
    return f"{cents / 100:.2f}"


def trading_days() -> Iterator[date]:
    day = FIRST_DAY
    while True:
        if day.weekday() < 5:
            yield day
        day += timedelta(days=1)


class Brokerage:
    """A change gives only the fields that it changes, and leaves the others empty."""

    def __init__(self, scale: float, seed: int) -> None:
        self.scale = scale
        self.random = random.Random(seed)
        self.customers = 0
        self.accounts = 0
        self.trades = 0
        self.symbols = [f"S{number:05}" for number in range(max(2, round(SECURITIES * scale)))]
        self.closes = [self.random.randrange(500, 20_000) for _ in self.symbols]

    def count(self, total: int) -> int:
        """One day's share of so many rows."""
        return int(total * self.scale / BATCH_DAYS[0] + self.random.random())

    def times(self, day: date, count: int) -> list[str]:
        """Different times of a day, in order."""
        seconds = sorted(self.random.sample(range(86_400), count))
        return [f"{day} {second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}" for second in seconds]

    def some_of(self, values: list[str]) -> list[str]:
        """One of the values and perhaps others, with the rest left empty."""
        sure = self.random.randrange(len(values))
        return [value if at == sure or self.random.random() < 0.2 else "" for at, value in enumerate(values)]

    def status_change(self) -> str:
        return self.random.choice(["active", "inactive"]) if self.random.random() < 0.1 else ""

    def customer_changes(self, day: date) -> Iterator[Line]:
        pick = self.random.choice
        for time in self.times(day, self.count(CUSTOMER_CHANGES) + (day == FIRST_DAY)):
            first, last = pick(FIRST_NAMES), pick(LAST_NAMES)
            email = f"{last.lower()}{self.random.randrange(10_000)}@example.com"
            values = [f"{first} {last}", email, pick(CITIES), pick("123")]
            if self.customers == 0 or self.random.random() < 0.5:
                self.customers += 1
                fields = [str(self.customers), *values, "active"]
            else:
                fields = [str(self.random.randint(1, self.customers)), *self.some_of(values), self.status_change()]
            yield "customers", "|".join([time, *fields])

    def account_changes(self, day: date, customers: int) -> Iterator[Line]:
        for time in self.times(day, self.count(ACCOUNT_CHANGES) + (self.accounts == 0)):
            values = [self.random.choice(PURPOSES), self.random.choice("012")]
            if self.accounts == 0 or self.random.random() < 0.6:
                self.accounts += 1
                fields = [str(self.accounts), str(self.random.randint(1, customers)), *values, "active"]
            else:
                fields = [str(self.random.randint(1, self.accounts)), "", *self.some_of(values), self.status_change()]
            yield "accounts", "|".join([time, *fields])

    def security_changes(self, day: date) -> Iterator[Line]:
        is_listing = day == FIRST_DAY
        changed = self.symbols if is_listing else sorted(self.random.sample(self.symbols, self.count(SECURITY_CHANGES)))
        for symbol in changed:
            name = f"{self.random.choice(LAST_NAMES)} of {self.random.choice(CITIES)}"
            values = [name, self.random.choice(EXCHANGES), money(self.random.randrange(300))]
            yield "securities", "|".join([str(day), symbol, *(values if is_listing else self.some_of(values))])

    def prices(self, day: date) -> Iterator[Line]:
        below = self.random.randrange
        for at, symbol in enumerate(self.symbols):
            close = self.closes[at] = max(100, self.closes[at] + below(201) - 100)
            high, low = close + below(60), close - below(60)
            yield "prices", f"{day}|{symbol}|{money(close)}|{money(high)}|{money(low)}|{below(1_000_000)}"

    def trades_and_cash(self, day: date, accounts: int) -> Iterator[Line]:
        below = self.random.randrange
        for time in self.times(day, self.count(TRADES)):
            self.trades += 1
            account, security = 1 + below(accounts), below(len(self.symbols))
            quantity, price, fee = 1 + below(500), self.closes[security] + below(41) - 20, below(2_000)
            side = self.random.choice(["buy", "sell"])
            symbol = self.symbols[security]
            yield "trades", f"{self.trades}|{time}|{account}|{symbol}|{side}|{quantity}|{money(price)}|{money(fee)}"
            # The others were cancelled.
            if below(100) < 92:
                value = quantity * price if side == "sell" else -quantity * price
                yield "cash", f"{time}|{account}|{money(value - fee)}"

    def one_day(self, day: date) -> Iterator[Line]:
        # A row names only the customers and accounts of earlier days, so that each has a version at its time.
        customers, accounts = self.customers, self.accounts
        yield from self.customer_changes(day)
        yield from self.security_changes(day)
        yield from self.prices(day)
        if customers:
            yield from self.account_changes(day, customers)
        if accounts:
            yield from self.trades_and_cash(day, accounts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the folders batch1, batch2 and batch3")
    parser.add_argument("--scale", type=float, default=1.0, help="1 is about five million rows; at most 30")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if not 0 < given.scale <= 30:
        parser.error("the scale must be above 0, and at most 30")
    brokerage = Brokerage(given.scale, given.seed)
    calendar = trading_days()
    for batch, length in enumerate(BATCH_DAYS, start=1):
        folder = given.folder / f"batch{batch}"
        folder.mkdir(parents=True, exist_ok=True)
        days = [next(calendar) for _ in range(length)]
        with ExitStack() as stack:
            files = {name: stack.enter_context(open(folder / f"{name}.txt", "w", encoding="utf-8")) for name in HEADERS}
            for name, header in HEADERS.items():
                files[name].write(f"{header}\n")
            files["batch"].write(f"{batch}|{days[-1]}\n")
            for day in days:
                for name, line in brokerage.one_day(day):
                    files[name].write(f"{line}\n")


if __name__ == "__main__":
    main()
