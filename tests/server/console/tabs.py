"""The console in a browser's tab, found by roles and labels as a user finds it."""

from playwright.sync_api import expect

_DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


class Tab:
    def __init__(self, page, root, path):
        self.page, self.faults, self.received = page, [], []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(f"{root}/") or self.faults.append(request.url))
        page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: self.received.append(frame)))
        page.goto(f"{root}/{path}")
        self.grid = page.get_by_role("grid")
        self.chart = page.get_by_role("region", name="Chart")
        self.record = page.get_by_role("region", name="Chosen row")
        self.state = page.get_by_role("status", name="State of the grid")

    def row(self, number):
        """Counted from 1, as the grid shows it."""
        return self.grid.locator(f"[aria-rowindex='{number + 1}']")

    def expect_row(self, number, *texts):
        expect(self.row(number).get_by_role("gridcell")).to_have_text(list(texts))
        expect(self.row(number)).to_be_in_viewport()

    def expect_text(self, text):
        expect(self.page.get_by_role("main")).to_contain_text(text)

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).click()

    def drop(self, name, text):
        self.page.evaluate(_DROP, [name, text])
