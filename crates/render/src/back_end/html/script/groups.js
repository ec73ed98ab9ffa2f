// `Map.groupBy`, which the browsers on many clusters are too old for.

/** @type {<T, K>(items: T[], keyOf: (item: T) => K) => Map<K, T[]>} */
export const groupBy = (items, keyOf) => {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
};
