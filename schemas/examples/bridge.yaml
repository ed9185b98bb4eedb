# yaml-language-server: $schema=../config.schema.json
streams: [quotes.yaml]
cache:
  quotes: {max_age: 1d, max_bytes: 1GB}
publishers:
  feed: {plugin: simulate, stream: quotes, rate: 100}
collectors:
  quotes_1m: {plugin: bars, stream: quotes, interval: 1m}
emitters:
  archive: {plugin: file, stream: quotes, path: "${ARCHIVE:-kbridge-data/quotes.jsonl}"}
