"""A viewer of the JSON protocol, written from docs/reference/views.md alone."""


class Grid:
    def __init__(self):
        self.rows, self.columns, self.last = [], [], None

    def apply(self, update):
        if update["reset"]:
            self.rows, self.columns = [], update["columns"]
        for index in reversed(update["removed"]):
            del self.rows[index]
        for index, values in update["added"]:
            assert index <= len(self.rows)
            self.rows.insert(index, values)
        for index, cells in update["modified"]:
            for column, value in cells:
                assert self.rows[index][column] != value
                self.rows[index][column] = value
        self.last = update

    def dicts(self):
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]
