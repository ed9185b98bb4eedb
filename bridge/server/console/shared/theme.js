// Light or dark: as the system has it, unless the user has chosen the other.

const ITEM = "kbridge.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

export const theme = () => localStorage.getItem(ITEM) ?? systemTheme();

export function switchTheme() {
  const other = theme() === "dark" ? "light" : "dark";
  other === systemTheme() ? localStorage.removeItem(ITEM) : localStorage.setItem(ITEM, other);
  apply();
}

function apply() {
  document.documentElement.style.colorScheme = localStorage.getItem(ITEM) ?? "";
}

apply();
