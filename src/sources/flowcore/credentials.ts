import { text } from 'node:stream/consumers'

import { ExportError, OutageError } from '../../common/errors.js'
import { tokenUrl } from './endpoints.js'
import { send } from './send.js'

export const CREDENTIALS_ADVICE =
  'Set FLOWCORE_API_KEY (with FLOWCORE_API_KEY_ID for a two-part key), FLOWCORE_TOKEN, or FLOWCORE_CLIENT_ID and FLOWCORE_CLIENT_SECRET.'

/** Flowcore does not accept the credentials, so trying again is useless. */
export class AuthError extends ExportError {}

/** Gives a bearer token. It is called again when Flowcore refuses the last one. */
export type TokenSource = () => Promise<string>

async function clientToken(client_id: string, client_secret: string, signal: AbortSignal): Promise<string> {
  const form = new URLSearchParams({ grant_type: 'client_credentials', client_id, client_secret })
  const { response, body } = await send({ step: 'get a token', url: tokenUrl(), form, signal })
  const status = response.statusCode!
  const reply = await text(body)
  if ([400, 401, 403].includes(status)) {
    throw new AuthError(`Flowcore refused FLOWCORE_CLIENT_ID and FLOWCORE_CLIENT_SECRET (HTTP ${status}). Check both.`)
  }
  // a regex is used because an error of JSON.parse would quote the reply, with the token in it
  const token = /"access_token"\s*:\s*"([^"]+)"/.exec(reply)?.[1]
  if (status !== 200 || !token) throw new OutageError(`the token service answered HTTP ${status} without a token`)
  return token
}

/** The Authorization header, from the first source that is set. */
export class Credentials {
  private current?: Promise<string>

  private constructor(
    readonly origin: string,
    private readonly obtain: (signal: AbortSignal) => Promise<string>,
    readonly renewable: boolean,
  ) {}

  static find(login?: TokenSource): Credentials {
    const [key, keyId, token, clientId, secret] = ['API_KEY', 'API_KEY_ID', 'TOKEN', 'CLIENT_ID', 'CLIENT_SECRET'].map(
      name => process.env[`FLOWCORE_${name}`]?.trim(),
    )
    if (key) {
      const id = keyId || /^fc_([^_]+)_[^_]+$/.exec(key)?.[1]
      if (!id)
        throw new AuthError('FLOWCORE_API_KEY is not of the form fc_<id>_<secret>, so set FLOWCORE_API_KEY_ID as well.')
      return new Credentials('FLOWCORE_API_KEY', async () => `ApiKey ${id}:${key}`, false)
    }
    if (token) return new Credentials('FLOWCORE_TOKEN', async () => `Bearer ${token}`, false)
    if (clientId && secret)
      return new Credentials(
        'FLOWCORE_CLIENT_ID',
        async signal => `Bearer ${await clientToken(clientId, secret, signal)}`,
        true,
      )
    if (login) return new Credentials('your login', async () => `Bearer ${await login()}`, true)
    throw new AuthError(`No Flowcore credentials were found. ${CREDENTIALS_ADVICE}`)
  }

  /** The header's value. It is cached until obtaining it fails or it is passed to `expire`. */
  header(signal: AbortSignal): Promise<string> {
    if (this.current) return this.current
    const pending = this.obtain(signal).then(header => {
      if (/^[\x20-\x7E]+$/.test(header)) return header
      throw new AuthError(`${this.origin} holds a character that cannot be sent in a header. Copy it again.`)
    })
    pending.catch(() => this.expire(pending))
    return (this.current = pending)
  }

  /** Drops a refused header, unless another request has already replaced it. */
  expire(header: Promise<string>): void {
    if (this.current === header) this.current = undefined
  }
}
