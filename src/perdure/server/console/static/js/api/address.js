/** `address(["runs", id], { limit: 5 })`. Parts are escaped, and blank parameters left out. */
export function address(parts, query = {}) {
  const path = parts.map(encodeURIComponent).join("/");
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return search ? `${path}?${search}` : path;
}
