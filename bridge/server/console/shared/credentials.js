// What the user has signed in with. It lasts as long as the browser's tab.

const ITEM = "kbridge.authorization";

export const authorization = () => sessionStorage.getItem(ITEM);
export const signOut = () => sessionStorage.removeItem(ITEM);
export const useToken = (token) => sessionStorage.setItem(ITEM, `Bearer ${asBytes(token)}`);
export const usePassword = (user, password) =>
  sessionStorage.setItem(ITEM, `Basic ${btoa(asBytes(`${user}:${password}`))}`);

const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** A page cannot set a WebSocket's headers, so credentials travel as subprotocols. */
export function socketProtocols() {
  const carried =
    authorization() && btoa(authorization()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return carried ? ["kbridge", `kbridge.authorization.${carried}`] : [];
}
